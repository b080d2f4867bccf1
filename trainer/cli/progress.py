"""Shows a run as it goes: a bar on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Column

from trainer.cli.display import format_metrics, line_width
from trainer.setting_up import count_parameters

_SECONDS_BETWEEN_LINES = 5
#: The columns that the shortest bar, the time left and the gaps take.
_BAR_AND_TIME = 17


class ProgressDisplay:
    """A watcher. Only rank 0 shows anything."""

    def __init__(self) -> None:
        self._bar: Progress | None = None
        self._is_shown = False

    def __enter__(self) -> "ProgressDisplay":
        return self

    def __exit__(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def on_start(self, trainer: Any) -> None:
        self._is_shown = trainer.rank == 0
        if not self._is_shown:
            return
        self._total, self._first_step = trainer.planned_steps, trainer.step
        self._began, self._last_line = time.monotonic(), -float("inf")
        size = count_parameters(trainer.model)
        place = trainer.device.type + (f", {trainer.world_size} ranks" * (trainer.world_size > 1))
        opening = f"Training {size:,} parameters on {place},"
        print(_wrapped(opening, [f"into {trainer.folder}"], " ", indent=0), flush=True)
        if sys.stdout.isatty():
            # The bar gives way first, and then the status. The step and the time stay whole.
            columns = (
                BarColumn(24),
                MofNCompleteColumn(table_column=Column(no_wrap=True)),
                TextColumn("{task.description}", markup=False),
                TimeRemainingColumn(table_column=Column(no_wrap=True)),
            )
            self._bar = Progress(*columns, console=Console(), refresh_per_second=4)
            self._task = self._bar.add_task("", total=self._total, completed=trainer.step)
            self._bar.start()

    def on_log(self, trainer: Any, row: dict[str, Any]) -> None:
        if not self._is_shown:
            return
        step, now = row["step"], time.monotonic()
        is_line_due = now - self._last_line >= _SECONDS_BETWEEN_LINES or step == self._total
        if self._bar is None and not is_line_due:
            return
        rate = (step - self._first_step) / max(now - self._began, 1e-9)
        shown = {k.removeprefix("train_"): v for k, v in row.items() if k.endswith(("loss", "lr"))}
        status = f"{format_metrics(shown)}  {rate:,.1f} steps/s"
        if self._bar is not None:
            room = line_width() - 2 * len(str(self._total or step)) - _BAR_AND_TIME
            shown_status = status if len(status) <= room else status[: max(0, room - 1)] + "…"
            self._bar.update(self._task, completed=step, description=shown_status)
            return
        self._last_line = now
        if self._total is None or not rate:
            print(f"step {step}  {status}", flush=True)
        else:
            left = timedelta(seconds=round(max(0, self._total - step) / rate))
            print(f"step {step}/{self._total}  {status}  {left} left", flush=True)

    def on_evaluation(self, trainer: Any, metrics: dict[str, Any]) -> None:
        if self._is_shown:
            each = (format_metrics({name: value}) for name, value in metrics.items())
            # With a val split, the test split is scored once, on the final weights.
            is_final = "test_loss" in metrics and "val_loss" in trainer.metrics
            is_best = is_final and trainer.opts["output"]["best"]
            opening = "best weights" if is_best else f"step {trainer.step}"
            print(_wrapped(opening, filter(None, each), "  "), flush=True)

    def on_end(self, trainer: Any, result: Any) -> None:
        self.__exit__()


def _wrapped(opening: str, parts: Iterable[str], gap: str, indent: int | None = None) -> str:
    """Lines break only between parts, so that a name stays with its value."""
    lines, width = [opening], line_width()
    for part in parts:
        if len(lines[-1] + gap + part) <= width:
            lines[-1] += gap + part
        else:
            lines.append(" " * (len(opening + gap) if indent is None else indent) + part)
    return "\n".join(lines)
