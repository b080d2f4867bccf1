"""Replaces the model's last layer by a new one, with an output for each of the data's classes.

The last layer is the nn.Linear or nn.Conv2d that runs last, unless `layer` names one. `freeze`
trains only the new layer, and keeps BatchNorm's statistics as they are. `keep_statistics` keeps
those that BatchNorm has already learnt while all the weights train, which suits small data sets.
"""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from module_maps._data_spec import spec_of
from trainer import Algorithm, AlgorithmHparams, BaseTrainer

#: Near 0, so that the first steps neither have noise to unlearn nor send it into the backbone.
#: Not 0, at which a ReLU after the layer would pass no gradient.
_FIRST_WEIGHTS_STD = 1e-3


@dataclass
class NewHeadHparams(AlgorithmHparams):
    freeze: bool = False
    keep_statistics: bool = False
    layer: str | None = None

    def initialize_object(self) -> Algorithm:
        return NewHead(self)


class NewHead(Algorithm):
    order = 0  # Before those that add layers, which must not be frozen.

    def on_model(self, trainer: BaseTrainer, model: nn.Module) -> nn.Module:
        spec = spec_of(trainer)
        if not (classes := spec.get("num_classes")):
            raise self.refusal("the input doesn't say how many classes it has (num_classes)")
        old = set(model.modules())
        # timm's own way, which also knows of a distilled model's second head.
        reset_classifier: Any = getattr(model, "reset_classifier", None)
        if reset_classifier and self.options.layer is None:
            reset_classifier(classes)
        else:
            name = self._last_layer(model, spec.get("input_shape"))
            head = _with_outputs(model.get_submodule(name), classes)
            if name:
                model.set_submodule(name, head)
            else:
                model = head
        for module in model.modules():
            if module in old and self.options.freeze:
                _freeze(module)
            elif self.options.keep_statistics and _has_learnt_statistics(module):
                module.eval()
            elif module not in old and isinstance(module, nn.Linear | nn.Conv2d):
                nn.init.normal_(module.weight, std=_FIRST_WEIGHTS_STD)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
        return model

    def _last_layer(self, model: nn.Module, input_shape: list[int] | None) -> str:
        layers = {n: m for n, m in model.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)}
        if not layers:
            raise self.refusal("the model has no nn.Linear or nn.Conv2d")
        if self.options.layer is None:
            ran = self._in_running_order(model, layers, input_shape) if input_shape else []
            return (ran or list(layers))[-1]
        if self.options.layer not in layers:
            raise self.refusal(
                f"the model has no nn.Linear or nn.Conv2d called {self.options.layer!r}. "
                f"Its last ones are {', '.join(list(layers)[-3:])}"
            )
        return self.options.layer

    def _in_running_order(
        self, model: nn.Module, layers: dict[str, Any], input_shape: list[int]
    ) -> list[str]:
        """A model may define its layers in any order, so this tries it on a blank batch."""
        ran: list[str] = []
        names = {layer: name for name, layer in layers.items()}
        with ExitStack() as undo, torch.no_grad():
            for module in model.modules():
                undo.callback(setattr, module, "training", module.training)
            for layer in names:
                undo.enter_context(layer.register_forward_hook(lambda m, *_: ran.append(names[m])))
            weight = next(iter(names)).weight
            blank = torch.zeros(2, *input_shape, dtype=weight.dtype, device=weight.device)
            try:
                model.eval()(blank)
            except Exception as error:
                reason = str(error).partition("\n")[0][:140]
                raise self.refusal(
                    f"the model fails on inputs of {tuple(input_shape)} ({reason}). If it takes "
                    "others, name its last layer with the option layer"
                ) from None
        return ran


def _with_outputs(old: Any, count: int) -> nn.Module:
    like = {"bias": old.bias is not None, "dtype": old.weight.dtype, "device": old.weight.device}
    if isinstance(old, nn.Linear):
        return nn.Linear(old.in_features, count, **like)
    geometry = old.kernel_size, old.stride, old.padding, old.dilation
    return nn.Conv2d(old.in_channels, count, *geometry, **like)


def _has_learnt_statistics(module: nn.Module) -> bool:
    """Not by `num_batches_tracked`, which older weights files lack."""
    variance = module.running_var if isinstance(module, _NormBase) else None
    return variance is not None and bool((variance != 1).any())


def _freeze(module: nn.Module) -> None:
    for parameter in module.parameters(recurse=False):
        parameter.requires_grad_(False)
    if isinstance(module, _NormBase):
        module.eval()
