"""Moves an optimizer's rates, by a schedule of shares or by one of torch's schedulers."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from trainer import BaseTrainer, Component, OptsError, Progress

#: The options of torch's schedulers that count steps.
_LENGTHS = {
    *("T_0", "T_max", "anneal_epochs", "milestones", "total_iters", "total_steps"),
    *("step_size", "step_size_up", "step_size_down"),
}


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
    """Each scheduler is stepped once for each step, or for each evaluation if it watches one."""

    def __init__(
        self, trainer: BaseTrainer, optimizers: list[Optimizer], schedule: Component
    ) -> None:
        self._trainer, self._optimizers = trainer, optimizers
        self._name = schedule.reference.short_name
        self._is_torchs = getattr(schedule.target, "__module__", "").startswith("torch.")
        with self._naming_the_schedule():
            options = {
                name: _in_steps(value, trainer) if self._is_torchs and name in _LENGTHS else value
                for name, value in schedule.keywords.items()
            }
            self._schedulers = [schedule.target(each, **options) for each in optimizers]
        if not all(hasattr(each, "step") for each in self._schedulers):
            raise OptsError(f"the schedule {self._name} must return a scheduler")
        self._is_watching = isinstance(self._schedulers[0], ReduceLROnPlateau)
        self._step, self._evaluated_step = 0, None
        if self._is_watching and not trainer.opts["input"]["val"]:
            raise OptsError(f"the schedule {self._name} watches val_loss: set input.val")
        if self._is_watching and self._schedulers[0].mode != "min":
            raise OptsError(
                f"the schedule {self._name} watches val_loss, which should fall: "
                "the schedule plateau takes another metric and mode"
            )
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
        # A step of the user's own may update twice, or not at all.
        due = int(evaluated != self._evaluated_step) if self._is_watching else step - self._step
        self._step, self._evaluated_step = step, evaluated
        with warnings.catch_warnings(), self._naming_the_schedule():
            # After a resume, torch takes this for a step before the optimizer's first.
            warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
            for scheduler in self._schedulers * due:
                scheduler.step(*[self._trainer.metrics["val_loss"]] if self._is_watching else ())

    @contextmanager
    def _naming_the_schedule(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, AttributeError, KeyError, ZeroDivisionError) as error:
            if not self._is_torchs:
                raise  # The user's own code, whose traceback they need.
            raise OptsError(f"the schedule {self._name}: {error}") from error

    def state_dict(self) -> dict[str, Any]:
        states = [each.state_dict() for each in self._schedulers if hasattr(each, "state_dict")]
        return {"schedulers": states, "step": self._step, "evaluated_step": self._evaluated_step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._step, self._evaluated_step = state["step"], state["evaluated_step"]
        for scheduler, saved in zip(self._schedulers, state["schedulers"], strict=False):
            scheduler.load_state_dict(saved)


def _in_steps(length: Any, trainer: BaseTrainer) -> Any:
    if isinstance(length, Iterable) and not isinstance(length, str):
        return [_in_steps(each, trainer) for each in length]
    if length is None or isinstance(length, int):
        return length
    if not (isinstance(length, float) and 0 <= length <= 1):
        raise ValueError(f"{length!r} is neither a whole number of steps nor a share of the run")
    return Progress(0, trainer).in_steps(length)


def _set_rate(group: dict[str, Any], share: float) -> None:
    """A rate that a hook has changed since the last step moves the whole schedule with it."""
    full, last = group.setdefault("full_lr", group["lr"]), group.get("scheduled_lr", group["lr"])
    if group["lr"] != last:
        full = group["full_lr"] = full * group["lr"] / last if last else group["lr"]
    group["lr"] = group["scheduled_lr"] = full * share
