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

    def __init__(self) -> None:
        self._logged = (0, 0.0, 0.0)

    def on_step(self, trainer: BaseTrainer) -> None:
        samples, waiting, working = (
            now - before for now, before in zip(trainer.effort, self._logged, strict=True)
        )
        trainer.log(
            samples_per_second=samples / (waiting + working),
            data_wait_share=waiting / (waiting + working),
            peak_memory_mib=lambda: _peak_bytes(trainer.device) / 2**20,
        )

    def on_log(self, trainer: BaseTrainer, row: dict[str, Any]) -> None:
        self._logged = trainer.effort


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
