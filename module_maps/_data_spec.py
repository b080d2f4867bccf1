"""What the built-ins read of `data_spec`, which a user's input may make any plain data."""

from typing import Any

from trainer import BaseTrainer


def spec_of(trainer: BaseTrainer) -> dict[str, Any]:
    return trainer.data_spec if isinstance(trainer.data_spec, dict) else {}
