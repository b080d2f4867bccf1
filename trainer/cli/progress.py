"""Shows a run as it goes: a bar on a terminal, and plain lines anywhere else."""

import sys
import time
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from trainer.cli.display import format_metrics
from trainer.setting_up import count_parameters

_SECONDS_BETWEEN_LINES = 5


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
        print(f"Training {size:,} parameters on {place}, into {trainer.folder}", flush=True)
        if sys.stdout.isatty():
            status = TextColumn("{task.description}", markup=False)
            columns = BarColumn(24), MofNCompleteColumn(), status, TimeRemainingColumn()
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
            self._bar.update(self._task, completed=step, description=status)
            return
        self._last_line = now
        if self._total is None or not rate:
            print(f"step {step}  {status}", flush=True)
        else:
            left = timedelta(seconds=round(max(0, self._total - step) / rate))
            print(f"step {step}/{self._total}  {status}  {left} left", flush=True)

    def on_evaluation(self, trainer: Any, metrics: dict[str, Any]) -> None:
        if self._is_shown:
            print(f"step {trainer.step}  {format_metrics(metrics)}", flush=True)

    def on_end(self, trainer: Any, result: Any) -> None:
        self.__exit__()
