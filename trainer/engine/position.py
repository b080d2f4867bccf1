"""Where the loop stands. All of it is checkpointed."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Position:
    #: Updates done, epochs completed, and steps done in the current epoch.
    step: int = 0
    epoch: int = 0
    epoch_iter: int = 0
    #: Whether the current epoch's first hook has been called.
    is_epoch_open: bool = False
    #: Whether an evaluation is owed at this step, and the step of the last one.
    is_evaluation_due: bool = False
    evaluated_step: int | None = None
    #: Whether a stage or callback has asked to finish here.
    is_stop_requested: bool = False
    #: The latest value of each metric.
    metrics: dict[str, Any] = field(default_factory=dict)
    #: The step with the best value of `output.best`, and its evaluation.
    best_step: int | None = None
    best_metrics: dict[str, Any] = field(default_factory=dict)
    #: Whether a stage has read `total_steps`, so that another length would change its course.
    uses_length: bool = False
    #: What the next row of the log is to say of the run itself.
    notes: list[str] = field(default_factory=list)

    @property
    def epoch_of_step(self) -> int:
        """The epoch that the latest step belongs to, even once that epoch is over."""
        return self.epoch if self.is_epoch_open else max(0, self.epoch - 1)
