"""Finds what makes a result depend on the batch by design, and switches off what it can."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from trainer.engine.seeding import random_state_kept, seed_generators

CPU = torch.device("cpu")

_DROPOUTS = (
    *(functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d),
    *(functional.alpha_dropout, functional.feature_alpha_dropout),
)
#: For each function that drops values, the position and name of its chance.
_CHANCES: dict[Any, tuple[int, str]] = {
    **dict.fromkeys((*_DROPOUTS, torch.dropout), (1, "p")),
    functional.scaled_dot_product_attention: (4, "dropout_p"),
    functional.multi_head_attention_forward: (10, "dropout_p"),
}


class Calming(TorchFunctionMode):
    """Calls made under it drop nothing and use no batch statistics, and `seen` says which would."""

    def __init__(self, freezes: bool = True) -> None:
        super().__init__()
        self._freezes, self.seen = freezes, set[str]()
        #: How many calls it has changed.
        self.changes = 0

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        arguments, keywords = list(arguments), dict(keywords or {})
        if function in _CHANCES:
            position, name = _CHANCES[function]
            holder, key = (arguments, position) if position < len(arguments) else (keywords, name)
            chance = arguments[position] if holder is arguments else keywords.get(name)
            is_on = keywords.get("training", keywords.get("train", True))
            if function is torch.dropout and len(arguments) > 2:
                is_on = arguments[2]
            if chance and is_on:
                self.seen.add("dropout")
                holder[key], self.changes = 0.0, self.changes + 1
        elif function is functional.batch_norm and keywords["training"] and self._freezes:
            if arguments[1] is None:
                arguments[1] = arguments[0].new_zeros(arguments[0].shape[1])
                arguments[2] = arguments[0].new_ones(arguments[0].shape[1])
            else:
                self.seen.add("BatchNorm")
                self.changes += 1
            keywords["training"] = False
        elif function is functional.cross_entropy and arguments[0].ndim > 1:
            scores = arguments[0].detach().float()
            if scores.numel() and scores.min() >= 0 and (scores.sum(1) - 1).abs().max() < 1e-3:
                self.seen.add("softmax twice")
        return function(*arguments, **keywords)


def switch_dropout_off(model: nn.Module) -> None:
    """By attribute, which reaches RNNs, dropped paths and a traced pass, as `Calming` doesn't."""
    for module in model.modules():
        is_dropout = "drop" in type(module).__name__.lower()
        for name, value in list(vars(module).items()):
            is_chance = isinstance(value, float) and 0 < value < 1
            if is_chance and ("drop" in name or (is_dropout and name == "p")):
                setattr(module, name, 0.0)


def batch_norms(model: nn.Module) -> list[nn.Module]:
    return [each for each in model.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]


def has_drawn() -> bool:
    """Whether a global generator has been used since the core last seeded them."""
    now = _random_state()
    with random_state_kept(CPU):
        seed_generators(torch.initial_seed())
        return now != _random_state()


def _random_state() -> tuple[Any, ...]:
    numpy: Any = np.random.get_state()
    return torch.get_rng_state().numpy().tobytes(), numpy[1].tobytes(), numpy[2], random.getstate()
