"""Counts the evaluations since a metric last improved."""

import math
from typing import Any, Literal

from trainer import OptsError

Mode = Literal["min", "max"]


class Patience:
    def __init__(
        self, metric: str, mode: Mode | None, min_delta: float = 0, min_share: float = 0
    ) -> None:
        """An improvement must exceed `min_delta` plus `min_share` of the best value."""
        if mode is None and "loss" not in metric:
            raise OptsError(f"watching {metric} needs a mode: whether its min or its max is best")
        self._metric, self._sign = metric, -1 if mode == "max" else 1
        self._min_delta, self._min_share = min_delta, min_share
        self._best: float | None = None
        self._seen_step: int | None = None
        self.evaluations_waited = 0

    def observe(self, trainer: Any, step: int | None) -> None:
        """Count the evaluation at `step`, unless it has been counted."""
        if step in (None, self._seen_step):
            return
        self._seen_step, metrics = step, trainer.metrics
        if self._metric not in metrics:
            raise OptsError(f"the run has no metric {self._metric!r}, only {', '.join(metrics)}")
        if not isinstance(metrics[self._metric], int | float):
            raise OptsError(f"{self._metric} can't be watched, since it isn't one number")
        value, best = self._sign * metrics[self._metric], self._best
        is_first_number = best is None and math.isfinite(value)
        if is_first_number or (best is not None and value < best - self._margin(best)):
            self._best, self.evaluations_waited = value, 0
        else:
            self.evaluations_waited += 1

    def _margin(self, best: float) -> float:
        return self._min_delta + self._min_share * abs(best)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best, "seen_step": self._seen_step, "waited": self.evaluations_waited}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._best, self._seen_step = state["best"], state["seen_step"]
        self.evaluations_waited = state["waited"]
