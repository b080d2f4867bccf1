"""Makes the log's rows from what the steps and evaluations gave."""

import logging
from collections.abc import Mapping
from typing import Any

from trainer.distributed.ranks import Ranks
from trainer.engine.events import Events
from trainer.engine.health import Health
from trainer.engine.position import Position
from trainer.engine.tally import Tally
from trainer.store.metric_log import MetricLog

_log = logging.getLogger("modmap")


class Journal:
    def __init__(
        self, log: MetricLog | None, at: Position, health: Health, events: Events, ranks: Ranks
    ) -> None:
        """Only rank 0 has a `log`."""
        self._log, self._at, self._health = log, at, health
        self._events, self._ranks = events, ranks
        #: The scalars of the latest step, by the name of their loss. Empty once they are logged.
        self.tallies: dict[str, Tally] = {}
        #: What else the latest step reported, such as its rate.
        self.extras: dict[str, Any] = {}
        self.has_unlogged_step = False
        self._has_warned = False

    def begin_step(self) -> None:
        self.tallies, self.extras, self.has_unlogged_step = {}, {}, True

    def note(self, text: str) -> None:
        """Say something of the run itself, which the next row keeps."""
        _log.warning("%s", text)
        self._at.notes.append(text)

    def log_step(self, rates: Mapping[str, Any]) -> None:
        self._health.check()
        values = self._step_values(rates)
        self._at.metrics |= values
        for step in self._health.empty_steps:
            self._log_empty(step + 1, values)
        self._health.empty_steps.clear()
        if self._at.notes:
            values["note"], self._at.notes = " ".join(self._at.notes), []
        row = {"step": self._at.step, "epoch": self._at.epoch_of_step, **values}
        self.tallies, self.has_unlogged_step = {}, False
        self._write(row)
        self._events.send("on_log", row)

    def log_evaluation(self, metrics: dict[str, Any]) -> None:
        self._at.metrics |= metrics
        self._write({"step": self._at.step, **metrics})
        self._events.send("on_evaluation", metrics)

    def mark(self, rates: Mapping[str, Any]) -> dict[str, Any] | None:
        """Where the log stands. Every rank must call this."""
        # A stream's last step is known to be the last, and so is logged, only a pause later.
        unlogged = self._step_values(rates) if self.has_unlogged_step else None
        return None if self._log is None else {**self._log.mark(), "unlogged": unlogged}

    def resume(self, mark: dict[str, Any] | None) -> None:
        if mark and mark["unlogged"] is not None:
            self.extras, self.has_unlogged_step = mark["unlogged"], True

    def _step_values(self, rates: Mapping[str, Any]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for loss_name, tally in self.tallies.items():
            means = tally.means(self._ranks)
            values |= {f"train_{loss_name if k == 'loss' else k}": v for k, v in means.items()}
        return values | {name: _plain(value) for name, value in {**rates, **self.extras}.items()}

    def _log_empty(self, step: int, values: dict[str, Any]) -> None:
        if not self._has_warned:
            _log.warning("Step %d was empty: its weight was 0. The log marks each such step.", step)
            self._has_warned = True
        if step == self._at.step:
            values["empty"] = True
        else:
            self._write({"step": step, "empty": True})

    def _write(self, row: dict[str, Any]) -> None:
        if self._log is not None:
            self._log.write(row)


def _plain(value: Any) -> Any:
    value = value() if callable(value) else value
    return value.tolist() if hasattr(value, "tolist") else value
