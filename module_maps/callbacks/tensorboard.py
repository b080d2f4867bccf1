"""Copies the log to TensorBoard's format, in `folder`: by default `tensorboard` in the run's."""

import time
from pathlib import Path
from typing import Any

from module_maps._extras import import_extra
from module_maps.callbacks._mirror import Mirror
from trainer import BaseTrainer

_writers = import_extra("torch.utils.tensorboard", "tensorboard")
_summaries = import_extra("tensorboard.compat.proto.summary_pb2", "tensorboard")


class TensorBoard(Mirror):
    def __init__(self, folder: Path | None = None) -> None:
        self._folder = folder

    def open(self, trainer: BaseTrainer) -> Any:
        folder = self._folder or trainer.folder / "tensorboard"
        # Files are read in the order of their names, which tell the time only to the second.
        if any(folder.glob(f"*.{int(time.time())}.*")):
            time.sleep(1 - time.time() % 1)
        # Hides what a killed run logged after the checkpoint from which this one goes on.
        return _writers.SummaryWriter(str(folder), purge_step=trainer.step + 1)

    def send(self, step: int, numbers: dict[str, float]) -> None:
        # One event for the row: `add_scalar` would open and write the file for each number.
        values = [{"tag": name, "simple_value": value} for name, value in numbers.items()]
        self.target.file_writer.add_summary(_summaries.Summary(value=values), step)

    def on_close(self, trainer: BaseTrainer) -> None:
        if self.target is not None:
            self.target.close()
