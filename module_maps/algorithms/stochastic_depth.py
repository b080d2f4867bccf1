"""Drops residual branches at random, the deeper the more often (Huang et al. 2016).

The last block is dropped for `drop_rate` of the samples, and the others in proportion to their
depth. What is kept is scaled up in training, so the saved model is the plain one.
"""

import functools
from dataclasses import dataclass

from torch import Tensor
from torch.utils.hooks import RemovableHandle

from module_maps.algorithms._branches import After, residual_blocks
from module_maps.algorithms._options import Share
from trainer import Algorithm, AlgorithmHparams, BaseTrainer


@dataclass
class StochasticDepthHparams(AlgorithmHparams):
    drop_rate: Share = 0.2

    def initialize_object(self) -> Algorithm:
        return StochasticDepth(self)


class StochasticDepth(Algorithm):
    order = 10
    _has_acted = False

    def on_setup(self, trainer: BaseTrainer) -> None:
        blocks = residual_blocks(trainer.model)
        self._hooks: list[RemovableHandle] = []
        if not blocks:
            raise self.refusal(
                "the model has no residual blocks. A block of your own names the last layer of "
                "each branch in the attribute branch_ends"
            )
        for depth, ends in enumerate(blocks, 1):
            rate = self.options.drop_rate * depth / len(blocks)
            for end in ends:
                drop = functools.partial(self._drop, trainer, f"depth {len(self._hooks)}", rate)
                self._hooks.append(end.register_forward_hook(After(drop)))

    def on_step(self, trainer: BaseTrainer) -> None:
        # Another rank may have had no share of the step.
        if trainer.step == 1 and trainer.rank == 0 and not self._has_acted:
            raise self.refusal("the model is in eval mode, or calls none of its branch_ends")

    def on_close(self, trainer: BaseTrainer) -> None:
        for hook in self._hooks:
            hook.remove()

    def _drop(self, trainer: BaseTrainer, label: str, rate: float, branch: Tensor) -> Tensor:
        # The model's mode, not the layer's: a frozen BatchNorm stays in eval mode while it trains.
        if not trainer.model.training:
            return branch
        self._has_acted = True
        draws = trainer.sample_random(len(branch), label).uniform(*[1] * (branch.ndim - 1))
        return branch * ((draws >= rate).to(branch.dtype) / (1 - rate))
