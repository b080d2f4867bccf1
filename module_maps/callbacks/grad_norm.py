"""Logs `grad_norm`, the L2 norm of the step's whole gradient before any clipping."""

from trainer import BaseTrainer


class GradNorm:
    only_watches = True

    def on_step(self, trainer: BaseTrainer) -> None:
        trainer.log(grad_norm=trainer.gradient_norm)
