"""Gives a saved run's predictions for new inputs."""

import math
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trainer.assembly.contracts import has_own
from trainer.assembly.saved_run import FOR_USE, Folder, reopen
from trainer.base import BaseTrainer
from trainer.errors import OptsError, TrainingError
from trainer.studies.forward_state import restore_forward_state


def predict_run(
    folder: Folder,
    source: str | os.PathLike[str],
    overrides: Sequence[str] = (),
    *,
    length: int = 200,
    temperature: float = 0.0,
    base: type[BaseTrainer] = BaseTrainer,
) -> dict[str, list[Any]]:
    """Columns in input order, one being `prediction`. `source` is a file, a folder or a prompt.

    A prompt is continued by at most `length` tokens; at a `temperature` of 0, the likeliest.
    """
    if not (0 <= temperature < math.inf and length >= 1):
        raise OptsError(
            f"the temperature is a number from 0, and the length one from 1; got {temperature} "
            f"and {length}"
        )
    trainer, source = reopen(folder, FOR_USE, overrides, base), os.fspath(source)
    writes = has_own(type(trainer), "continue_text")
    if not (writes or has_own(type(trainer), "make_predictions")):
        name = (trainer.opts["input"]["input_name_py"] or {}).get("name", "of this run")
        raise OptsError(
            f"the input {name} can't read new inputs: give it make_predictions(self, source) or "
            "continue_text(self, prompt, length, temperature), or use load_run(folder).model"
        )
    if writes and os.path.splitext(source)[1] and os.path.isfile(source):
        raise OptsError(
            f"{source} is a file, and this run takes a prompt. For the text in it, give "
            f'"$(cat {shlex.quote(source)})".'
        )
    with trainer._in_use(), trainer.evaluating():
        restore_forward_state(trainer)
        if writes:
            return {"prediction": [trainer.continue_text(source, length, temperature)]}
        return _checked(trainer.make_predictions(source))


def _checked(returned: Any) -> dict[str, list[Any]]:
    if (
        isinstance(returned, Mapping)
        and "prediction" in returned
        and all(map(_is_column, returned.values()))
    ):
        columns = {k: v.tolist() if hasattr(v, "tolist") else list(v) for k, v in returned.items()}
        if len(set(map(len, columns.values()))) == 1:
            return columns
    raise TrainingError(
        'make_predictions must return a dict of columns of one length, among them "prediction"'
    )


def _is_column(value: Any) -> bool:
    """A lone text would otherwise be taken for a column of its letters."""
    is_single = isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", 1) == 0
    return isinstance(value, Iterable) and not is_single
