"""Chooses what to run in a trace's place, by checking and timing each candidate on a real batch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from trainer.opts.settings import Rewrite
from trainer.speed._nodes import has_dropout
from trainer.speed.comparing import Comparison
from trainer.speed.programs import applies, make_program
from trainer.speed.rewrites import REWRITES, rivals
from trainer.speed.tracing import LeftOutError, Program, Trace, left_out_on_failure

#: A candidate must be this much faster, so that noise doesn't choose.
_LEAST_GAIN = 0.01
#: The share of the rest of the run that each is expected to save. No more is spent on trying it.
_TRACING_SAVES, _COMPILING_SAVES = 0.15, 0.15


@dataclass(frozen=True)
class Candidate:
    rewrites: tuple[Rewrite, ...] = ()
    compiles: bool = False

    def including(self, rewrite: Any) -> "Candidate":
        kept = (each for each in self.rewrites if each not in rivals(rewrite))
        return Candidate((*kept, rewrite), self.compiles)


@dataclass(frozen=True)
class Budget:
    step_seconds: float
    steps_left: int

    def check_tracing(self, modules: int) -> None:
        self._check(_TRACING_SAVES, 3 + 0.01 * modules + 20 * self.step_seconds)

    def check_compiling(self, nodes: int, times: int) -> None:
        self._check(_COMPILING_SAVES, times * (15 + 0.1 * nodes) + 15 * self.step_seconds)

    def _check(self, share: float, cost: float) -> None:
        if share * (left := self.step_seconds * self.steps_left) < cost:
            raise LeftOutError(
                f"the run's {left:.3g} s can't repay about {cost:.0f} s of trying it"
            )


@dataclass
class Trials:
    trace: Trace
    comparison: Comparison
    #: Calls a function under the run's autocast.
    call: Callable[..., Any]
    #: For each technique, why it is used or left out.
    reasons: dict[str, str]
    _programs: dict[Candidate, Program] = field(default_factory=dict)

    @left_out_on_failure("it failed")
    def checked(self, candidate: Candidate) -> Program:
        """Raises unless its outputs, gradients and buffers are the eager pass's, to rounding."""
        if candidate not in self._programs:
            is_plain, compare = candidate == Candidate(), self.comparison
            program = compared = self._made(candidate)
            expected = None
            if has_dropout(self.trace.graph.graph) and not is_plain:
                self.checked(Candidate())  # It draws the eager pass's own masks.
                compared, expected = (self._made(each, False) for each in (candidate, Candidate()))
                compare.outcome(program)
            compare.check(compare.outcome(compared), compare.outcome(expected))
            self._programs[candidate] = program
        return self._programs[candidate]

    def soundest(self, wanted: Candidate) -> Candidate:
        """As much of a plan that the opts give as passes the check."""
        self.checked(best := Candidate())
        in_order = (each for each in REWRITES if each in wanted.rewrites)
        for name in (*in_order, *["compile"] * wanted.compiles):
            try:
                candidate = self._with(best, name)
                self.checked(candidate)
                best, self.reasons[name] = candidate, "the opts ask for it"
            except LeftOutError as reason:
                self.reasons[name] = str(reason)
        return best

    def fastest(self, budget: Budget, obstacle: str | None) -> Candidate | None:
        """None if the eager pass is. `obstacle` is a reason not to compile."""
        self.checked(best := Candidate())
        for name in (*REWRITES, "compile"):
            if name != "compile" and not applies(name, self.trace, best.rewrites):
                continue
            try:
                if name == "compile":
                    if obstacle:
                        raise LeftOutError(obstacle)
                    graph = self.trace.graph.graph
                    budget.check_compiling(len(graph.nodes), 1 + has_dropout(graph))
                best = self._faster(name, self._with(best, name), best) or best
            except LeftOutError as reason:
                self.reasons[name] = str(reason)
        return self._faster("trace", best, None)

    @left_out_on_failure("it failed")
    def _faster(self, name: str, candidate: Candidate, rival: Candidate | None) -> Candidate | None:
        programs = {
            "own": self.checked(candidate),
            "rival": None if rival is None else self.checked(rival),
        }
        own, other = self.comparison.seconds(programs).values()
        self.reasons[name] = f"{1000 * own:.3g} ms a pass with it, {1000 * other:.3g} without"
        return candidate if own < (1 - _LEAST_GAIN) * other else None

    def _with(self, candidate: Candidate, name: str) -> Candidate:
        if name == "compile":
            return Candidate(candidate.rewrites, True)
        if not applies(name, self.trace, candidate.rewrites):
            raise LeftOutError("it has nothing to act on")
        return candidate.including(name)

    def _made(self, candidate: Candidate, has_dropout: bool = True) -> Program:
        parts = self.trace, candidate.rewrites, candidate.compiles, has_dropout
        return self.call(make_program, *parts)
