"""Multiplies the rate by `factor` once `metric` has stalled for more than `patience` evaluations.

An improvement is one of more than `threshold` of the best value. The rate never falls below
`final` times the full one. A metric that isn't a loss needs a `mode`.
"""

from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from module_maps._watching import Mode, Patience
from trainer import Progress


class Plateau:
    def __init__(
        self,
        metric: str = "val_loss",
        mode: Mode | None = None,
        factor: Annotated[float, Field(gt=0, lt=1)] = 0.1,
        patience: NonNegativeInt = 10,
        threshold: NonNegativeFloat = 1e-4,
        final: NonNegativeFloat = 0.0,
    ) -> None:
        self._watch = Patience(metric, mode, min_share=threshold)
        self._factor, self._patience, self._final = factor, patience, final
        self._share = 1.0

    def __call__(self, progress: Progress) -> float:
        self._watch.observe(progress.run, progress.run.evaluated_step)
        if self._watch.evaluations_waited > self._patience:
            self._share = max(self._final, self._share * self._factor)
            self._watch.evaluations_waited = 0
        return self._share

    def state_dict(self) -> dict[str, Any]:
        return {"share": self._share, **self._watch.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._share = state["share"]
        self._watch.load_state_dict(state)
