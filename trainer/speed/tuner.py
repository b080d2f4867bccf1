"""Puts a traced program in the forward pass's place, from a fixed step of the run.

The first steps run without it, and show what a step costs. All that decides which program runs is
checkpointed, so a resumed run takes each step as the undisturbed one did.
"""

import time
from dataclasses import asdict
from typing import Any

import torch

from trainer.engine.seeding import random_state_kept
from trainer.speed.choosing import Choice, Choosing, Situation
from trainer.speed.copying import copy_of, signature
from trainer.speed.notes import Notes
from trainer.speed.programs import make_program
from trainer.speed.tracing import MISS, LeftOutError, Trace, cause_of, left_out_on_failure

#: The steps before trials, and before a plan that the opts give.
STEPS_BEFORE_TRIALS, _STEPS_BEFORE_GIVEN = 10, 1
#: No shorter run has trials, so that its bits never depend on a clock.
_SHORTEST_RUN = 200


class Tuner:
    #: A checkpoint needn't have its state.
    only_watches = True

    def __init__(self, situation: Situation, notes: Notes) -> None:
        self._run, self._notes = situation, notes
        self._choice: Choice | None = None
        #: In use once it has a program.
        self.trace: Trace | None = None
        #: Until the choice: the step in hand, and the signature and a copy of its first batch.
        self._step, self._signature, self._batch = 0, "", list[Any]()
        self._seconds, self._last_end = float("inf"), 0.0

    @property
    def is_settled(self) -> bool:
        return self._choice is not None and self._choice.is_made

    def start(self, step: int) -> None:
        """After any checkpoint has been loaded. Every rank must call this."""
        run, given, old = self._run, self._run.given, self._choice
        is_elsewhere = old is None or old.place != run.place
        # A run that was made longer may now repay the trials.
        is_longer = old is not None and not given and old.total_steps != run.total_steps
        # Together, since one host may have been replaced, and the ranks talk while they choose.
        is_new, has_grown, is_traced = run.ranks.largest(
            [is_elsewhere, is_longer, bool(old and old.candidate)]
        )
        if is_new or (has_grown and not is_traced):
            wait = _STEPS_BEFORE_GIVEN if given else STEPS_BEFORE_TRIALS
            self._choice = choice = Choice(run.place, run.total_steps, step + wait)
            if given and not given.is_traced:
                choice.is_made = True
            elif reason := run.obstacles.get("trace") or (not given and self._too_short(step)):
                choice.give_up(reason)
        self._report()
        self._step, self._last_end = step, time.perf_counter()

    def forward(self, batch: Any) -> Any:
        choice = self._choice
        if choice is not None and choice.candidate is not None:
            return self._traced(choice, batch)
        if choice is not None and not choice.is_made and not self._signature:
            self._signature = signature(batch)
            self._batch = [copy_of(batch)] if self._step + 1 >= choice.step else []
        return self._run.forward(batch)

    def end_step(self, step: int) -> None:
        run, choice = self._run, self._choice
        if choice is None or choice.is_made:
            return
        if run.device.type == "cuda":
            torch.cuda.synchronize()
        self._seconds = min(self._seconds, time.perf_counter() - self._last_end)
        choice.signature, batch, counts = self._signature, self._batch, choice.signatures
        self._step, self._signature, self._batch = step, "", []
        counts[choice.signature] = counts.get(choice.signature, 0) + 1
        if step >= choice.step:
            own = counts[choice.signature], max(counts.values()), sum(counts.values())
            of_this, of_commonest, steps = run.ranks.from_first(lambda: own)
            choice.step = step
            if not run.given and 2 * of_commonest < steps:
                choice.give_up("the batches vary in shape")
            elif of_this == of_commonest:  # Else it waits: this may be an epoch's short last one.
                with random_state_kept(run.device):
                    self.trace = Choosing(run, choice, batch, self._seconds).trace()
            self._report()
        self._last_end = time.perf_counter()

    def state_dict(self) -> dict[str, Any]:
        return asdict(self._choice) if self._choice else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._choice = Choice(**state) if state else None

    def _too_short(self, step: int) -> str:
        if self._run.total_steps is None:
            return "the run's length is unknown: set epoch_iter.num_steps"
        is_short = self._run.total_steps - step < _SHORTEST_RUN
        return f"a run of under {_SHORTEST_RUN} steps has no trials" if is_short else ""

    def _traced(self, choice: Choice, batch: Any) -> Any:
        if self.trace is None and signature(batch) == choice.signature:
            self._trace_again(choice, batch)
        try:
            outputs = MISS if self.trace is None else self.trace(batch)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            failure = f"it failed: {cause_of(error)}"
        else:
            if outputs is not MISS:
                return outputs
            if choice.candidate is not None and signature(batch) == choice.signature:
                self._give_up(choice, "something that the forward pass reads has changed")
            return self._run.forward(batch)
        outputs = self._run.forward(batch)  # If the fault is the stage's, it says so itself.
        self._give_up(choice, failure)
        return outputs

    def _trace_again(self, choice: Choice, batch: Any) -> None:
        """After a resume. The program was checked when it was chosen."""
        try:
            with random_state_kept(self._run.device), left_out_on_failure("it failed"):
                trace, wanted = Trace(self._run.forward, batch), choice.chosen
                if wanted is not None and trace.digest == choice.digest:
                    trace.program = make_program(trace, wanted.rewrites, wanted.compiles)
                    self.trace = trace
        except LeftOutError as reason:
            self._give_up(choice, str(reason))

    def _give_up(self, choice: Choice, reason: str) -> None:
        self.trace = None
        choice.give_up(reason)
        self._report()

    def _report(self) -> None:
        assert self._choice is not None
        chosen = self._choice.chosen
        used = () if chosen is None else ("trace", *chosen.rewrites, *["compile"] * chosen.compiles)
        self._notes.of_trace(used, self._choice.reasons, self._choice.step, bool(self._run.given))
