"""Trains on the start of each sequence at first, and on all of it by `end` (Li et al. 2022).

The length grows from `initial_length`, in steps of `multiple` tokens.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import PositiveInt
from torch import Tensor

from module_maps._data_spec import spec_of
from module_maps.algorithms._batches import described, like
from module_maps.algorithms._ramp import Ramp
from trainer import Algorithm, AlgorithmHparams, BaseTrainer, Length


@dataclass
class SeqLengthWarmupHparams(AlgorithmHparams):
    initial_length: PositiveInt = 8
    end: Length = 0.3
    multiple: PositiveInt = 8
    #: The length that it grows towards. By default the data's `context`.
    final_length: PositiveInt | None = None

    def initialize_object(self) -> Algorithm:
        return SeqLengthWarmup(self)


class SeqLengthWarmup(Algorithm):
    order = 15

    def on_start(self, trainer: BaseTrainer) -> None:
        spec = spec_of(trainer)
        # Not the batch's own length, which with padding depends on how the batch was split.
        self._final = self.options.final_length or spec.get("context")
        if self._final is None:
            raise self.refusal("the data has no context length; for sequences, give final_length")
        if self._final <= self.options.initial_length:
            raise self.refusal(f"sequences of {self._final} are no longer than its initial_length")
        self._ramp = Ramp(self, trainer, 0, self.options.end)

    def on_batch(self, trainer: BaseTrainer, batch: Any) -> Any:
        is_mapping = isinstance(batch, Mapping)
        items = list(
            batch.values() if is_mapping else batch if isinstance(batch, list | tuple) else [batch]
        )
        sequences = list(filter(_is_sequence, items))
        shapes = {item.shape for item in sequences}
        if len(shapes) != 1 or sequences[0].ndim != 2 or sequences[0].is_floating_point():
            raise self.refusal(
                "it needs batches of token ids, with all sequences of one shape (batch, length); "
                f"got {described(items)}"
            )
        done, first = self._ramp.at(trainer.step), self.options.initial_length
        if done >= 1:
            return batch
        length = int(first + done * (self._final - first))
        length = max(first, length - length % self.options.multiple)
        cut = [item[:, :length].contiguous() if _is_sequence(item) else item for item in items]
        if is_mapping:
            return dict(zip(batch, cut, strict=True))
        return cut[0] if isinstance(batch, Tensor) else like(batch, *cut)


def _is_sequence(item: Any) -> bool:
    """Unlike a label for a whole sequence."""
    return isinstance(item, Tensor) and item.ndim > 1
