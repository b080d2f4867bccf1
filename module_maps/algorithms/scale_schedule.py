"""Makes the run `ratio` times as long, and stretches its schedule with it.

The preset is the ratio: scale_schedule/0.5. A warm-up that is given in steps keeps them.
"""

import math
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from trainer import Algorithm, AlgorithmHparams, BaseTrainer, OptsError


@dataclass
class ScaleScheduleHparams(AlgorithmHparams):
    ratio: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None

    @staticmethod
    def read_preset(preset: str) -> dict[str, float]:
        try:
            ratio = float(preset)
        except ValueError:
            ratio = math.nan
        if not 0 < ratio < math.inf:
            raise OptsError(f"the preset of scale_schedule is a positive number, not {preset!r}")
        return {"ratio": ratio}

    def initialize_object(self) -> Algorithm:
        return ScaleSchedule(self)


class ScaleSchedule(Algorithm):
    order = 0

    def on_length(self, trainer: BaseTrainer, steps: int | None) -> int:
        if self.options.ratio is None:
            raise self.refusal("it needs a ratio, as in scale_schedule/0.5")
        if steps is None:
            raise self.refusal("the training data has no length: set epoch_iter.num_steps")
        return max(1, round(steps * self.options.ratio))
