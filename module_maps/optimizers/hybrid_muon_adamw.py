"""Muon for hidden matrices and convolution kernels; AdamW for embeddings, heads, norms and biases.

Muon's steps are scaled to the size of AdamW's (Liu et al. 2025), so one `lr` serves both unless
`adamw_lr` is given. A head is the last layer of the model, or of a module called head, *_head or
classifier; `adamw_for` names more, by pattern.
"""

from collections.abc import Sequence

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from module_maps.optimizers._muon import Muon, Scaling
from module_maps.optimizers._stepping import Beta
from trainer import BaseTrainer, Group, parameter_groups

_TABLES = nn.Embedding | nn.EmbeddingBag


def gen_optimizer_fun(
    self: BaseTrainer,
    model: nn.Module,
    *,
    lr: NonNegativeFloat = 3e-3,
    momentum: Beta = 0.95,
    nesterov: bool = True,
    ns_steps: PositiveInt = 5,
    scaling: Scaling = "match_rms_adamw",
    weight_decay: NonNegativeFloat = 0.1,
    adamw_lr: NonNegativeFloat | None = None,
    betas: tuple[Beta, Beta] = (0.9, 0.95),
    eps: NonNegativeFloat = 1e-8,
    adamw_for: Sequence[str] = (),
    groups: Sequence[Group] = (),
    decay_norms_and_biases: bool = True,
) -> torch.optim.Optimizer:
    excluded = {parameter for pattern in adamw_for for parameter in _matching(model, pattern)}
    return Muon(
        parameter_groups(model, groups, decay_norms_and_biases),
        _hidden_matrices(model) - excluded,
        adamw_lr,
        lr=lr,
        momentum=momentum,
        nesterov=nesterov,
        ns_steps=ns_steps,
        scaling=scaling,
        weight_decay=weight_decay,
        betas=betas,
        eps=eps,
    )


def _matching(model: nn.Module, pattern: str) -> list[Tensor]:
    return parameter_groups(model, [Group(pattern)])[-1]["params"]


def _hidden_matrices(model: nn.Module) -> set[Tensor]:
    others = set(_layer_weights(model)[-1:])
    for path, module in model.named_modules():
        name = path.rpartition(".")[2]
        if isinstance(module, _TABLES):
            others.update(module.parameters())
        elif name in ("head", "classifier") or name.endswith("_head"):
            others.update(_layer_weights(module)[-1:])
    # A single row or column, such as a norm's gain of (1, channels, 1, 1), is a vector.
    return {each for each in _layer_weights(model) if 1 < len(each) < each.numel()} - others


def _layer_weights(model: nn.Module) -> list[Tensor]:
    """A bare matrix that isn't called a weight is a table, such as of positions."""
    return [
        parameter
        for path, module in model.named_modules()
        if not isinstance(module, _TABLES | nn.LayerNorm | nn.RMSNorm)
        for name, parameter in module.named_parameters(recurse=False)
        # A parametrized layer keeps its weight in a module of that name.
        if parameter.ndim > 1 and ("weight" in name or path.endswith("parametrizations.weight"))
    ]
