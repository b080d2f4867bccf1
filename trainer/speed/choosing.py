"""Makes a run's choice of program: from the opts, from the cache, or by trials."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import torch
from torch import nn

from trainer.distributed.ranks import Ranks
from trainer.opts.settings import SpeedPlan
from trainer.speed.comparing import Comparison
from trainer.speed.remembering import Verdict, outline, remembered
from trainer.speed.tracing import LeftOutError, Trace, left_out_on_failure
from trainer.speed.trials import Budget, Candidate, Trials


@dataclass(frozen=True)
class Situation:
    """What the choice needs of the run."""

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
    """All of it is checkpointed, so it holds nothing that a clock has decided before it is made."""

    place: dict[str, Any]
    total_steps: int | None
    #: The step from which it holds. It is made as the step before that ends.
    step: int
    is_made: bool = False
    #: Until then, how many steps began with a batch of each signature.
    signatures: dict[str, int] = field(default_factory=dict)
    #: A `Candidate`, as plain data. None: the eager pass.
    candidate: Any = None
    signature: str = ""
    digest: str = ""
    reasons: dict[str, str] = field(default_factory=dict)

    @property
    def chosen(self) -> Candidate | None:
        saved = self.candidate
        return saved and Candidate(tuple(saved["rewrites"]), saved["compiles"])

    def give_up(self, reason: str) -> None:
        self.is_made, self.candidate, self.reasons = True, None, {"trace": reason}


class Choosing:
    """Every rank makes the trials, so that they are timed as they will run. Rank 0's count.

    No failure may skip a `from_first`, in which the other ranks would wait.
    """

    def __init__(self, run: Situation, choice: Choice, batch: list[Any], seconds: float) -> None:
        """`batch` holds this rank's, if it had one. `seconds` is what a step takes."""
        self._run, self._choice, self._batch, self._seconds = run, choice, batch, seconds
        self._made: Trials | str | None = None

    def trace(self) -> Trace | None:
        """With the chosen program in place. Fills in the choice."""
        run, choice = self._run, self._choice
        choice.is_made = True
        try:
            wanted = self._as_given(run.given) if run.given else self._by_trials()
            if wanted is None:
                return None
            trace = self._trials().trace
            trace.program = self._trials().checked(wanted)
        except LeftOutError as reason:
            choice.give_up(str(reason))
            return None
        choice.candidate, choice.digest = asdict(wanted), trace.digest
        return trace

    def _as_given(self, plan: SpeedPlan) -> Candidate:
        wanted, reasons = Candidate(tuple(plan.rewrites), plan.compile), self._choice.reasons
        if wanted.compiles and (obstacle := self._run.obstacles.get("compile")):
            reasons["compile"], wanted = obstacle, Candidate(wanted.rewrites)
        reasons["trace"] = "the opts ask for it"
        return self._trials().soundest(wanted)

    def _by_trials(self) -> Candidate | None:
        run, choice = self._run, self._choice
        facts = run.place, run.stages, outline(run.model), choice.signature, run.total_steps
        known, keep = remembered([*facts, choice.step])
        if (verdict := run.ranks.from_first(lambda: known)) is None:
            own = self._tried()
            verdict = run.ranks.from_first(lambda: keep(own))
        choice.reasons = dict(verdict.reasons)
        return verdict.candidate

    def _tried(self) -> Verdict:
        run, choice, best = self._run, self._choice, None
        budget = Budget(self._seconds, (run.total_steps or 0) - choice.step)
        try:
            budget.check_tracing(len(list(run.model.modules())))
            best = self._trials().fastest(budget, run.obstacles.get("compile"))
            if best is None and run.device.type == "cuda":
                best = Candidate()  # For the sake of a CUDA graph.
        except LeftOutError as reason:
            choice.reasons["trace"] = str(reason)
        return Verdict(best, choice.reasons)

    def _trials(self) -> Trials:
        """Made when they are first wanted, and only once, even if that fails."""
        run = self._run
        if not self._batch:
            raise LeftOutError("the step didn't call the forward pass stage")
        if self._made is None:
            try:
                with left_out_on_failure("the forward pass can't be checked"):
                    trace = run.call(Trace, run.forward, self._batch[0])
                    parts = run.forward, run.call, trace, self._batch[0], run.precision
                    self._made = Trials(trace, Comparison(*parts), run.call, self._choice.reasons)
            except LeftOutError as reason:
                self._made = str(reason)
        if isinstance(self._made, str):
            raise LeftOutError(self._made)
        return self._made
