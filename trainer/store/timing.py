"""timing.jsonl: how fast each start went and how it ended. metrics.jsonl can hold no clock time."""

import json
import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainer.errors import RunStopped
from trainer.store.json_lines import parse_rows

NAME = "timing.jsonl"
_LEAST_SECONDS_APART = 0.05

_log = logging.getLogger("modmap")


class TimingLog:
    """A watcher, and a context that sees what ends the run. A failed write is no reason to stop."""

    def __init__(self, start: int, began: float) -> None:
        """`start` is this start's place in the record, and `began` its monotonic time."""
        self._start, self._began, self._due = start, began, 0.0
        self._trainer: Any = None

    def __enter__(self) -> "TimingLog":
        return self

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        if isinstance(error, RunStopped | KeyboardInterrupt):
            self._write(ended="stopped")
        elif error is not None:
            self._write(ended="failed", error=f"{type(error).__name__}: {error}"[:2000])

    def on_start(self, trainer: Any) -> None:
        if trainer.rank == 0:
            self._trainer = trainer
            self._write("a" if self._start else "w")

    def on_log(self, trainer: Any, row: dict[str, Any]) -> None:
        if time.monotonic() >= self._due or row["step"] == trainer.planned_steps:
            self._write()

    def on_evaluation(self, trainer: Any, metrics: dict[str, Any]) -> None:
        self._write()

    def _write(self, mode: str = "a", **ending: str) -> None:
        if self._trainer is None:
            return
        now, effort = time.monotonic(), self._trainer.effort
        # Ever further apart, so that a month of steps takes some thousand lines.
        self._due = now + max(_LEAST_SECONDS_APART, (now - self._began) / 100)
        entry = {
            "start": self._start,
            "step": self._trainer.step,
            "seconds": round(now - self._began, 4),
            "samples": effort.samples,
            "waited": round(effort.seconds_waiting_for_data, 4),
            **ending,
        }
        with suppress(OSError), Path(self._trainer.folder, NAME).open(mode) as file:
            file.write(json.dumps(entry) + "\n")


def read_timing(folder: Path) -> list[dict[str, Any]]:
    """Less a last line that is still being written. The file may be missing."""
    try:
        entries, damaged = parse_rows((folder / NAME).read_bytes(), _is_sound)
    except OSError:
        return []
    if damaged:
        _log.warning("Damaged lines of %s are left out, so its times may be off.", folder / NAME)
    return entries


def _is_sound(entry: dict[str, Any]) -> bool:
    numbers = [entry.get(key) for key in ("start", "step", "seconds", "samples", "waited")]
    return all(isinstance(number, int | float) and 0 <= number < 1e18 for number in numbers)
