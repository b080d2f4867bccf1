"""Moves an optimizer's rates, by a schedule of shares or by one of torch's schedulers."""

import inspect
import warnings
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from trainer import BaseTrainer, Component, OptsError, Progress


def is_scheduler(schedule: Component) -> bool:
    """Whether it is made from an optimizer, as torch's are."""
    return next(iter(inspect.signature(schedule.target).parameters), None) == "optimizer"


class Shares:
    """The rate of each group is its full rate times `share_at(progress)`."""

    def __init__(
        self, trainer: BaseTrainer, optimizers: list[Optimizer], schedule: Component
    ) -> None:
        self._trainer, self._optimizers = trainer, optimizers
        self.share_at = schedule.build()

    def step(self, progress: Progress, warmth: float) -> None:
        share = self.share_at(progress) * warmth
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                _set_rate(group, share)
            self._trainer.step_optimizer(optimizer)


class Schedulers:
    """Each scheduler is stepped once for each update, or for each evaluation if it watches one."""

    def __init__(
        self, trainer: BaseTrainer, optimizers: list[Optimizer], schedule: Component
    ) -> None:
        self._trainer, self._optimizers, self._name = (
            trainer,
            optimizers,
            schedule.reference.short_name,
        )
        try:
            self._schedulers = [schedule.target(each, **schedule.keywords) for each in optimizers]
        except ValueError as error:
            raise OptsError(f"the schedule {self._name}: {error}") from error
        self._is_watching = isinstance(self._schedulers[0], ReduceLROnPlateau)
        self._step, self._evaluated_step = 0, None
        if self._is_watching and not trainer.opts["input"]["val"]:
            raise OptsError(f"the schedule {self._name} watches val_loss: set input.val")
        if trainer.length_scale != 1 and not self._is_watching:
            raise OptsError(f"an algorithm stretches the schedule, which {self._name} can't follow")

    def step(self, progress: Progress, warmth: float) -> None:
        self._catch_up(progress.step)
        for optimizer in self._optimizers:
            # Put back afterwards, since most schedulers work from the rate that they find.
            rates = [group["lr"] for group in optimizer.param_groups]
            for group in optimizer.param_groups:
                group["lr"] = group["lr"] * warmth
            self._trainer.step_optimizer(optimizer)
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate

    def _catch_up(self, step: int) -> None:
        evaluated: Any = self._trainer.evaluated_step
        is_due = evaluated != self._evaluated_step if self._is_watching else step != self._step
        self._step, self._evaluated_step = step, evaluated
        with warnings.catch_warnings():
            # After a resume, torch takes this for a step before the optimizer's first.
            warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
            for scheduler in self._schedulers if is_due else ():
                scheduler.step(*[self._trainer.metrics["val_loss"]] if self._is_watching else ())

    def state_dict(self) -> dict[str, Any]:
        states = [each.state_dict() for each in self._schedulers if hasattr(each, "state_dict")]
        return {"schedulers": states, "step": self._step, "evaluated_step": self._evaluated_step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._step, self._evaluated_step = state["step"], state["evaluated_step"]
        for scheduler, saved in zip(self._schedulers, state["schedulers"], strict=False):
            scheduler.load_state_dict(saved)


def _set_rate(group: dict[str, Any], share: float) -> None:
    """A rate that a hook has changed since the last step moves the whole schedule with it."""
    full, last = group.setdefault("full_lr", group["lr"]), group.get("scheduled_lr", group["lr"])
    if group["lr"] != last:
        full = group["full_lr"] = full * group["lr"] / last if last else group["lr"]
    group["lr"] = group["scheduled_lr"] = full * share
