"""Freezes layers one by one from the first, from `start` on, up to `level` of them by the end.

After FreezeOut (Brock et al. 2017), without its rate for each layer. Layers count in the order
in which the model defines them, and the last is never frozen.
"""

from dataclasses import dataclass

from module_maps.algorithms._options import ShareOrAll
from module_maps.algorithms._ramp import Ramp
from trainer import Algorithm, AlgorithmHparams, BaseTrainer, Length, Progress


@dataclass
class LayerFreezingHparams(AlgorithmHparams):
    start: Length = 0.5
    level: ShareOrAll = 1.0

    def initialize_object(self) -> Algorithm:
        return LayerFreezing(self)


class LayerFreezing(Algorithm):
    order = 70

    def on_setup(self, trainer: BaseTrainer) -> None:
        owned = (module.parameters(recurse=False) for module in trainer.model.modules())
        layers = [layer for each in owned if (layer := [p for p in each if p.requires_grad])]
        last = set(layers[-1]) if layers else set()
        self._layers = [kept for layer in layers if (kept := [p for p in layer if p not in last])]
        self._frozen, self._ramp = 0, Ramp(self, trainer, self.options.start, 1.0)
        if self._wanted(1.0) == 0:
            raise self.refusal("the model has too few trainable layers for any to be frozen")
        steps = Progress(0, trainer).total_steps
        if self._wanted(self._ramp.at(steps - 1)) == 0:
            raise self.refusal(f"the run's {steps} steps end before it would freeze a layer")

    def on_start(self, trainer: BaseTrainer) -> None:
        self.on_step(trainer)

    def on_step(self, trainer: BaseTrainer) -> None:
        wanted = self._wanted(self._ramp.at(trainer.step))
        for layer in self._layers[self._frozen : wanted]:
            for parameter in layer:
                parameter.requires_grad_(False)
        self._frozen = max(self._frozen, wanted)

    def _wanted(self, done: float) -> int:
        return int(self.options.level * done * len(self._layers) + 0.5)
