"""Records `steps` steps with torch's profiler, after `skip`, as profile/rank-K.json.

Open the trace in Perfetto or chrome://tracing. A short run has its last steps recorded.
"""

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
        elif trainer.step == self._first + self._steps:
            self.on_close(trainer)

    def on_close(self, trainer: BaseTrainer) -> None:
        profile, self._profile = self._profile, None
        if profile is not None:
            profile.stop()
            self._file.parent.mkdir(exist_ok=True)
            profile.export_chrome_trace(str(self._file))
