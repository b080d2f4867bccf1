"""Counts and logs the epochs. Each public function here replaces or adds a method, last."""

from trainer import BaseTrainer


def fun_per_epoch_b4RunNet(self: BaseTrainer, epoch: int) -> None:
    self.replaced("fun_per_epoch_b4RunNet")(epoch)
    self.state["epochs"] = self.state.get("epochs", 0) + 1  # `state` is checkpointed.


def fun_per_iter_aftRunNet(self: BaseTrainer, epoch: int, epoch_iter: int) -> None:
    self.replaced("fun_per_iter_aftRunNet")(epoch, epoch_iter)
    self.log(epochs_begun=self.state["epochs"])
