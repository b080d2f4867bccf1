"""How far a run has come, as a schedule sees it."""

from dataclasses import dataclass
from typing import Annotated, Protocol

from pydantic import Field, StrictInt

from trainer.errors import OptsError

#: A whole number of steps, or a share of the run between 0.0 and 1.0.
Length = Annotated[StrictInt, Field(ge=0)] | Annotated[float, Field(ge=0, le=1)]


class _Run(Protocol):
    length_scale: float

    @property
    def total_steps(self) -> int | None: ...

    @property
    def evaluated_step(self) -> int | None: ...


@dataclass(frozen=True)
class Progress:
    """A schedule is a function from this to the share of the full learning rate."""

    step: int
    #: The trainer. Its length is read only when needed, since a stream may have none.
    run: _Run
    warmup: Length = 0

    @property
    def total_steps(self) -> int:
        total = self.run.total_steps
        if total is None:
            raise OptsError(
                "the schedule needs the length of the run, and the training data has none: "
                "set epoch_iter.num_steps"
            )
        return total

    @property
    def warmup_steps(self) -> int:
        return self.warmup if isinstance(self.warmup, int) else self.in_steps(self.warmup)

    @property
    def fraction(self) -> float:
        """From 0 at the end of the warm-up towards 1 at the end of the run."""
        after_warmup = max(1, self.total_steps - self.warmup_steps)
        return min(1.0, max(0, self.step - self.warmup_steps) / after_warmup)

    def in_steps(self, length: Length) -> int:
        """A number of steps is stretched, if an algorithm has stretched the run."""
        return round(
            length * (self.run.length_scale if isinstance(length, int) else self.total_steps)
        )
