"""The usual result, with the model's size."""

from typing import Any

from trainer import BaseTrainer


def assembleAllOutputs(self: BaseTrainer) -> dict[str, Any]:
    """What `run()` returns and result.json holds. Write any files of your own on rank 0 only."""
    size = sum(parameter.numel() for parameter in self.model.parameters())
    return {**BaseTrainer.assembleAllOutputs(self), "parameters": size}
