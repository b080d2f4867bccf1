"""Gives a saved run's predictions for new inputs."""

import csv
import io
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from trainer.assembly.contracts import has_own
from trainer.assembly.saved_run import FOR_USE, Folder, reopen
from trainer.base import BaseTrainer
from trainer.errors import OptsError, TrainingError

#: How a cell begins that a spreadsheet would run, unless it is just a number. Some run
#: the full-width signs too.
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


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
    trainer, source = reopen(folder, FOR_USE, overrides, base), os.fspath(source)
    writes = has_own(type(trainer), "continue_text")
    if not (writes or has_own(type(trainer), "make_predictions")):
        name = (trainer.opts["input"]["input_name_py"] or {}).get("name", "of this run")
        raise OptsError(
            f"the input {name} can't read new inputs: give it make_predictions(self, source) or "
            "continue_text(self, prompt, length, temperature), or use load_run(folder).model"
        )
    with trainer._in_use(), trainer.evaluating():
        if writes:
            return {"prediction": [trainer.continue_text(source, length, temperature)]}
        return _checked(trainer.make_predictions(source))


def as_csv(columns: Mapping[str, Sequence[Any]]) -> str:
    text = io.StringIO()
    rows = [columns, *zip(*columns.values(), strict=True)]
    # With "\r\n" as the terminator, the writer quotes a cell that holds either character.
    for row in rows:
        csv.writer(text).writerow(map(_inert, row))
        text.truncate(text.seek(text.tell() - 2))
        text.write("\n")
    return text.getvalue()


def _inert(cell: Any) -> Any:
    is_live = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_live else cell


def _checked(returned: Any) -> dict[str, list[Any]]:
    if isinstance(returned, Mapping) and "prediction" in returned:
        columns = {k: v.tolist() if hasattr(v, "tolist") else list(v) for k, v in returned.items()}
        if len(set(map(len, columns.values()))) == 1:
            return columns
    raise TrainingError(
        'make_predictions must return a dict of columns of one length, among them "prediction"'
    )
