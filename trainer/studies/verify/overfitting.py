"""The check that the loss on one batch can be brought down."""

import copy
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn

from trainer.base import BaseTrainer
from trainer.errors import TrainingError
from trainer.studies.verify.blame import is_users
from trainer.studies.verify.calm import Calming, switch_dropout_off
from trainer.studies.verify.findings import Finding, passed, skipped
from trainer.studies.verify.probe import Probe
from trainer.studies.verify.stages import failed, owner_of
from trainer.studies.verify.subject import Subject

#: Of each attempt: its most steps and seconds, and the share of the loss to be left.
_STEPS, _SECONDS, _GOAL = 80, 30, 0.25
_ALL_ALIKE = (
    ("batch", "input", "every sample is the same: use the index in __getitem__"),
    ("model's output", "model", "the output ignores the input: look for what zeroes or drops it"),
)


class _DoneError(Exception):
    """Ends the run without its conclusion."""


@dataclass
class _Attempts:
    #: The losses, step by step.
    own: list[float] = field(default_factory=list)
    by_adam: list[float] = field(default_factory=list)
    #: Whether the experiment's own update changed a weight.
    has_moved: bool = True
    calming: Calming = field(default_factory=lambda: Calming(freezes=False))


class _Overfitting(Probe):
    """Trains on its first batch: with its own update, and if that is slow, with plain Adam."""

    _attempts: _Attempts

    def _train(self) -> None:
        self._attempts = attempts = _Attempts()
        switch_dropout_off(self.model)
        self._call_hook("fun_per_epoch_b4RunNet", 0)
        with closing(self._feeds["train"].epoch(0)) as shares:
            share = next(shares)
        trainable = [each for each in self.model.parameters() if each.requires_grad]
        start = copy.deepcopy(self.model.state_dict()) if not self._is_lazy() else None

        def own_step() -> float:
            # The core's own, since nothing need be recorded.
            BaseTrainer._take_step(self, replace(share, batches=copy.deepcopy(share.batches)))
            return next(iter(self._journal.tallies.values())).means(self._ranks)["loss"]

        if not self._descend(own_step, attempts.own):
            attempts.has_moved = start is None or any(
                not torch.equal(value, start[name])
                for name, value in self.model.named_parameters()
                if name in start
            )
            if start is not None:
                self.model.load_state_dict(start)
            forward, _, only = self._last_pass
            adam = torch.optim.Adam(trainable)

            def adam_step() -> float:
                adam.param_groups[0]["lr"] = 3e-4 * (1 + len(attempts.by_adam))
                batches = copy.deepcopy(share.batches)
                loss = self.compute_gradients(batches, forward, parameters=only)
                adam.step()
                return float(loss)

            self._descend(adam_step, attempts.by_adam)
        raise _DoneError

    def _is_lazy(self) -> bool:
        return any(map(nn.parameter.is_lazy, self.model.parameters()))

    def _descend(self, step: Callable[[], float], losses: list[float]) -> bool:
        deadline = time.monotonic() + _SECONDS
        while len(losses) < _STEPS and (len(losses) < 5 or time.monotonic() < deadline):
            if self._signal.number:
                raise KeyboardInterrupt
            try:
                losses.append(step())
            except TrainingError:
                losses.append(float("inf"))
                return False
            if _fall(losses) >= 1 - _GOAL:
                return True
        return False

    def _calmed(self) -> Any:
        return self._attempts.calming

    def _note(self, kind: str, value: Any) -> Any:
        return super()._note(kind, ())  # Nothing is compared with this run.


def _fall(losses: list[float]) -> float:
    return (losses[0] - min(losses)) / (abs(losses[0]) or 1) if losses else 0


def check_overfit(subject: Subject) -> Finding:
    first = subject.first
    if len(subject.tape.losses) != 1:
        several = "it trains several losses, which may oppose each other"
        return skipped(several if subject.tape.losses else "the step logs no loss")
    changes = {"kind": _Overfitting, "steps": _STEPS, "drops_mixing": subject.tape.mixes}
    probe: Any = subject.assemble("overfit", subject.in_full, speed="off", **changes)
    tape = subject.train(probe)
    if not tape.error.startswith(_DoneError.__name__):
        return skipped(f"it can't train on one batch: {tape.error}")
    attempts: _Attempts = probe._attempts
    own, by_adam = attempts.own, attempts.by_adam
    best = max(own, by_adam, key=_fall)
    whose = " of Adam" if best is by_adam else ""
    course = f"{best[0]:.3g} to {min(best):.3g} in {len(best)} steps{whose}"
    if _fall(own) >= 1 - _GOAL:
        return passed(f"loss {course}")
    if "softmax twice" in attempts.calming.seen:
        cure = "cross_entropy takes logits: remove the softmax before it"
        return failed(first, "model", f"the loss went {course}, on scores that sum to 1", cure)
    if not attempts.has_moved:
        stage = owner_of(first, "run_training_net") or "update"
        groups = [
            g for each in probe._saving.keeper.optimizers().values() for g in each.param_groups
        ]
        stage = "optimizer" if groups and not any(each.get("lr", 1) for each in groups) else stage
        cure = "call optimizer.step(), at a rate above 0, on an optimizer that has the parameters"
        if _fall(by_adam) > 0:
            return failed(first, stage, f"no weight moved in {len(own)} steps", cure)
    last = statistics.median(own[-3:]) if own[-1] != float("inf") else own[-1]
    if last > own[0] + 0.1 * abs(own[0]) and _fall(by_adam) > 0.1:
        if subject.real_batch > 32 * subject.batch:
            return skipped(f"the loss rose, at a rate meant for batches of {subject.real_batch}")
        is_own = is_users(first, "gen_param_update_builder_fun")
        detail = f"the loss rose from {own[0]:.3g} to {last:.3g}; plain Adam lowers it"
        cure = "lower the learning rate, or look for a wrong sign in the update"
        return failed(
            first, "update" if is_own or not first.optimizer else "optimizer", detail, cure
        )
    for kind, stage, cure in _ALL_ALIKE if _fall(by_adam) < 1 - _GOAL else ():
        # Not at the first step, since a head may start at zero.
        if _are_all_alike(subject.tape.rows.get((subject.tape.steps - 1, kind), [])):
            detail = f"the loss went {course}; the {kind} is the same for all samples"
            return failed(first, stage, detail, cure)
    if _fall(best) >= 0.5:
        return passed(f"loss {course}")
    if _fall(best) <= 1e-6:
        cure = "the gradient is 0 or isn't the loss's: look for argmax, round, clamp or detach"
        return failed(
            first, "forward", f"the loss stayed at {own[0]:.3g}, with plain Adam too", cure
        )
    return skipped(f"can't tell: the loss fell, but only from {course}")


def _are_all_alike(calls: list[dict[str, Any]]) -> bool:
    norms = [each for rows in calls[:1] for _, each in rows.values()]
    return bool(norms) and all(len(each) > 2 and len(each.unique()) == 1 for each in norms)
