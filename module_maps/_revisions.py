"""Finds the commit of the base that a LoRA run began with, since a hub's branch may move on."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from trainer import BaseTrainer

#: The state dict's entry for the record of the base: JSON, as bytes, for safetensors to hold.
RECORD = "frozen_base"


def revision_for(trainer: BaseTrainer, name: str, revision: str | None) -> str | None:
    """The commit in the run's weights, or those it starts from, unless another is asked for."""
    if os.path.isabs(name):
        return revision
    for place in filter(None, (trainer.folder, trainer.opts["model"]["init_from"])):
        if revision in (None, _revision_in_opts(Path(place))):
            record = next(_records_in(Path(place)), {})
            if record.get("name") == name and record["revision"]:
                return record["revision"]
    return revision


def _revision_in_opts(run: Path) -> str | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return json.loads((run / "opts.json").read_bytes())["model"]["model_name_py"]["revision"]
    return None


def _records_in(place: Path) -> Iterator[dict[str, Any]]:
    """`place` is a weights file, a run or a checkpoint."""
    for path in place, place / "model.safetensors", *place.glob("checkpoints/*/model.safetensors"):
        # Most of these aren't there or have no record, and the core reports one that is damaged.
        with (
            suppress(OSError, ValueError, SafetensorError),
            path.open("rb") as opened,  # safetensors refuses a path that isn't UTF-8.
            safe_open(f"/dev/fd/{opened.fileno()}", "pt") as file,
        ):
            yield json.loads(bytes(file.get_tensor(RECORD).tolist()))
