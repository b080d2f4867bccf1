"""The last step and the final value of each metric."""

from typing import Any

from trainer import BaseTrainer


def assembleAllOutputs(self: BaseTrainer) -> dict[str, Any]:
    return BaseTrainer.assembleAllOutputs(self)
