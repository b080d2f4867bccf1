"""Puts a traced program in the forward pass's place, from a fixed step of the run.

The first steps run without it, and show what a step costs. All that decides which program runs is
checkpointed, so a resumed run takes each step as the undisturbed one did.
"""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from trainer.distributed.ranks import Ranks
from trainer.engine.seeding import random_state_kept
from trainer.opts.settings import SpeedPlan
from trainer.speed.comparing import Comparison
from trainer.speed.notes import Notes
from trainer.speed.programs import make_program
from trainer.speed.remembering import outline, remembered
from trainer.speed.tracing import MISS, LeftOutError, Trace, signature
from trainer.speed.trials import Budget, Candidate, Trials

#: The steps before trials, and before a plan that the opts give.
STEPS_BEFORE_TRIALS, _STEPS_BEFORE_GIVEN = 10, 1
#: No shorter run has trials, so that its bits never depend on a clock.
_SHORTEST_RUN = 200


@dataclass(frozen=True)
class Situation:
    """What the tuner needs of the run."""

    model: nn.Module
    forward: Callable[[Any], Any]
    call: Callable[..., Any]
    device: torch.device
    ranks: Ranks
    precision: str
    total_steps: int | None
    #: A plan that the opts give; None for trials.
    given: SpeedPlan | None
    #: Why "trace" or "compile" can't be sound for these stages.
    obstacles: dict[str, str]
    #: The machine and layout, on which a resume must agree to keep the plan, and the stages.
    place: dict[str, Any]
    stages: Any


@dataclass
class Choice:
    place: dict[str, Any]
    #: The step from which it holds. It is made as the step before that ends.
    step: int
    is_made: bool = False
    #: The rewrites, and whether the graph is compiled. None: the eager pass.
    candidate: Any = None
    signature: str = ""
    digest: str = ""
    reasons: dict[str, str] = field(default_factory=dict)


class Tuner:
    #: A checkpoint needn't have its state.
    only_watches = True

    def __init__(self, situation: Situation, notes: Notes) -> None:
        self._run, self._notes = situation, notes
        self._choice: Choice | None = None
        #: In use once it has a program.
        self.trace: Trace | None = None
        self._batch: Any = None
        self._signatures = Counter[str]()
        self._seconds, self._last_end = float("inf"), 0.0

    @property
    def is_settled(self) -> bool:
        return self._choice is not None and self._choice.is_made

    def start(self, step: int) -> None:
        """After any checkpoint has been loaded."""
        run, given = self._run, self._run.given
        if self._choice is None or self._choice.place != run.place:
            wait = _STEPS_BEFORE_GIVEN if given else STEPS_BEFORE_TRIALS
            self._choice = choice = Choice(run.place, step + wait)
            if given and not given.is_traced:
                choice.is_made = True
            elif reason := run.obstacles.get("trace") or (not given and self._too_short(step)):
                choice.is_made, choice.reasons = True, {"trace": reason}
        self._report()
        self._last_end = time.perf_counter()

    def forward(self, batch: Any) -> Any:
        choice = self._choice
        if choice is None or (choice.is_made and choice.candidate is None):
            return self._run.forward(batch)
        if choice.is_made:
            return self._traced(choice, batch)
        self._signatures[signature(batch)] += 1
        self._batch = self._batch or [tree_map_only(Tensor, Tensor.clone, batch)]
        return self._run.forward(batch)

    def end_step(self, step: int) -> None:
        choice = self._choice
        if choice is None or choice.is_made:
            return
        if self._run.device.type == "cuda":
            torch.cuda.synchronize()
        self._seconds = min(self._seconds, time.perf_counter() - self._last_end)
        batch, self._batch = self._batch, None
        if step >= choice.step:
            with random_state_kept(self._run.device):
                self._choose(choice, batch)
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

    def _choose(self, choice: Choice, batch: list[Any] | None) -> None:
        """Every rank makes the trials, so that they are timed as they will run. Rank 0's count."""
        run, choice.is_made = self._run, True
        choice.signature = signature(batch[0]) if batch else ""
        trials = _Lazily(lambda: self._prepare(choice, batch))
        if run.given is None:
            facts = run.place, run.stages, outline(run.model), choice.signature, run.total_steps
            known, keep = remembered([*facts, choice.step])
            if (known := run.ranks.from_first(lambda: known)) is None:
                own = self._try(choice, trials)
                known = run.ranks.from_first(lambda: keep(own))
            choice.reasons = dict(known["reasons"])
            wanted = known["candidate"] and _as_candidate(known["candidate"])
        else:
            wanted = Candidate(tuple(run.given.rewrites), run.given.compile)
        if wanted is None:
            self.trace = None
            return
        try:
            if run.given:
                if wanted.compiles and (obstacle := run.obstacles.get("compile")):
                    choice.reasons["compile"], wanted = obstacle, Candidate(wanted.rewrites)
                wanted, choice.reasons["trace"] = trials().soundest(wanted), "the opts ask for it"
            trials().trace.program = trials().checked(wanted)
        except LeftOutError as reason:
            self._give_up(choice, str(reason))
        else:
            self.trace = trials().trace
            choice.candidate, choice.digest = asdict(wanted), self.trace.digest

    def _try(self, choice: Choice, trials: Callable[[], Trials]) -> dict[str, Any]:
        run, best = self._run, None
        budget = Budget(self._seconds, (run.total_steps or 0) - choice.step)
        try:
            if 2 * self._signatures[choice.signature] < self._signatures.total():
                raise LeftOutError("the batches vary in shape")
            budget.check_tracing(len(list(run.model.modules())))
            best = trials().fastest(budget, run.obstacles.get("compile"))
            if best is None and run.device.type == "cuda":
                best = Candidate()  # For the sake of a CUDA graph.
        except LeftOutError as reason:
            choice.reasons["trace"] = str(reason)
        return {"candidate": best and asdict(best), "reasons": choice.reasons}

    def _prepare(self, choice: Choice, batch: list[Any] | None) -> Trials:
        run = self._run
        if not batch:
            raise LeftOutError("the step didn't call the forward pass stage")
        trace = run.call(Trace, run.forward, batch[0])
        comparison = Comparison(run.forward, run.call, trace, batch[0], run.precision)
        return Trials(trace, comparison, run.call, choice.reasons)

    def _traced(self, choice: Choice, batch: Any) -> Any:
        if self.trace is None and signature(batch) == choice.signature:
            self._trace_again(choice, batch)
        try:
            outputs = MISS if self.trace is None else self.trace(batch)
        except (IndexError, RuntimeError) as error:
            if not isinstance(error, torch.OutOfMemoryError):
                self._run.forward(batch)  # The stage's own code may have a better word for it.
            raise
        if outputs is not MISS:
            return outputs
        if choice.candidate is not None and signature(batch) == choice.signature:
            self._give_up(choice, "something that the forward pass reads has changed")
            self._report()
        return self._run.forward(batch)

    def _trace_again(self, choice: Choice, batch: Any) -> None:
        """After a resume. The program was checked when it was chosen."""
        try:
            with random_state_kept(self._run.device):
                trace = Trace(self._run.forward, batch)
                if trace.digest == choice.digest:
                    wanted = _as_candidate(choice.candidate)
                    trace.program = make_program(trace, wanted.rewrites, wanted.compiles)
                    self.trace = trace
        except LeftOutError as reason:
            self._give_up(choice, str(reason))
            self._report()

    def _give_up(self, choice: Choice, reason: str) -> None:
        self.trace, choice.candidate, choice.reasons = None, None, {"trace": reason}

    def _report(self) -> None:
        assert self._choice is not None
        chosen = self._choice.candidate and _as_candidate(self._choice.candidate)
        used = () if chosen is None else ("trace", *chosen.rewrites, *["compile"] * chosen.compiles)
        self._notes.of_trace(used, self._choice.reasons, self._choice.step, bool(self._run.given))


class _Lazily:
    """Makes the trials when they are first wanted, and only once, even if that fails."""

    def __init__(self, make: Callable[[], Trials]) -> None:
        self._make = make
        self._made: Trials | LeftOutError | None = None

    def __call__(self) -> Trials:
        if self._made is None:
            try:
                self._made = self._make()
            except LeftOutError as reason:
                self._made = reason
        if isinstance(self._made, LeftOutError):
            raise self._made
        return self._made


def _as_candidate(saved: dict[str, Any]) -> Candidate:
    return Candidate(tuple(saved["rewrites"]), saved["compiles"])
