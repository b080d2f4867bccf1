"""Saves no checkpoints, so a stopped run starts again. The final weights are still saved."""

from trainer import BaseTrainer


def checkpoint(self: BaseTrainer) -> None:
    pass
