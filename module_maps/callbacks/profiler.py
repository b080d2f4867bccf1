"""Records `steps` steps with torch's profiler, after `skip`, as profile/rank-K.json.

Open the trace in Perfetto or chrome://tracing. A short run has its last steps recorded.
"""

from contextlib import ExitStack
from typing import Any

import torch
from pydantic import NonNegativeInt, PositiveInt

from trainer import BaseTrainer


class Profiler:
    only_watches = True

    def __init__(
        self, skip: NonNegativeInt = 5, steps: PositiveInt = 3, record_shapes: bool = False
    ) -> None:
        self._skip, self._steps, self._record_shapes = skip, steps, record_shapes
        self._profile: Any = None
        self._span = ExitStack()

    def on_start(self, trainer: BaseTrainer) -> None:
        self._file = trainer.folder / "profile" / f"rank-{trainer.rank}.json"
        self._first = trainer.step + self._skip
        if trainer.planned_steps is not None:
            self._first = max(trainer.step, min(self._first, trainer.planned_steps - self._steps))
        self.on_step(trainer)

    def on_step(self, trainer: BaseTrainer) -> None:
        if trainer.step == self._first and not self._file.exists():
            self._profile = torch.profiler.profile(record_shapes=self._record_shapes)
            self._profile.start()
        if self._profile is None:
            return
        self._span.close()
        if trainer.step < self._first + self._steps:
            self._span.enter_context(torch.profiler.record_function(f"step {trainer.step + 1}"))
        else:
            self._save()

    def on_end(self, trainer: BaseTrainer, result: Any) -> None:
        if self._profile is not None and trainer.step > self._first:
            self._save()

    def on_close(self, trainer: BaseTrainer) -> None:
        """A trace that a signal or a fault cut short is dropped, and the resumed run makes one."""
        if self._profile is not None:
            self._stop()

    def _save(self) -> None:
        self._file.parent.mkdir(exist_ok=True)
        self._stop().export_chrome_trace(str(self._file))

    def _stop(self) -> Any:
        profile, self._profile = self._profile, None
        self._span.close()
        profile.stop()
        return profile
