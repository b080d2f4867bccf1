"""Ends an output with report.html, which is never a reason for a finished run to fail."""

import logging
from typing import Any

from module_maps._data_spec import spec_of
from module_maps.outputs._predictions import Predictions
from module_maps.outputs._texts import Texts, can_write
from trainer import BaseTrainer, draw_report, examine

NAME = "report.html"

_log = logging.getLogger("modmap")


def with_report(trainer: BaseTrainer, result: dict[str, Any]) -> dict[str, Any]:
    """`result`, naming the report by its place in the run folder, which may be moved."""
    spec = spec_of(trainer)
    if not result.keys() & {"sample", "samples"}:
        if can_write(spec):
            examine(trainer, Texts(trainer, spec))
        elif "num_classes" in spec or "vocab_size" not in spec:
            examine(trainer, Predictions(trainer, spec))
    if trainer.rank == 0:
        try:
            draw_report(trainer.folder, result=result)
        except Exception as error:
            _log.warning("%s wasn't written (%s). Try modmap report.", NAME, error)
    return {**result, "report": NAME}
