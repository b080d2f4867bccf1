"""Logs `samples_per_second`, `data_wait_share` and `peak_memory_mib`.

The first two cover the steps since the last logged one, without evaluations and checkpoints.
Memory is rank 0's: what torch allocated on a GPU, or the whole process on a CPU.
"""

import resource
import sys
from typing import Any

import torch

from trainer import BaseTrainer


class SpeedMonitor:
    only_watches = True

    def on_start(self, trainer: BaseTrainer) -> None:
        self._logged = trainer.effort

        def per_second(field: int) -> float:
            spent = [now - then for now, then in zip(trainer.effort, self._logged, strict=True)]
            return spent[field] / sum(spent[1:])

        # As functions, which are called only for a step that is logged.
        self._readings = {
            "samples_per_second": lambda: per_second(0),
            "data_wait_share": lambda: per_second(1),
            "peak_memory_mib": lambda: _peak_bytes(trainer.device) / 2**20,
        }

    def on_step(self, trainer: BaseTrainer) -> None:
        trainer.log(**self._readings)

    def on_log(self, trainer: BaseTrainer, row: dict[str, Any]) -> None:
        self._logged = trainer.effort


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
