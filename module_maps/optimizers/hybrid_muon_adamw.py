"""Muon for hidden matrices and convolution kernels; AdamW for embeddings, heads, norms and biases.

Muon's steps are scaled to the size of AdamW's (Liu et al. 2025), so one `lr` serves both unless
`adamw_lr` is given. The head is the model's last layer, and any called head, lm_head or
classifier; `adamw_for` names more, by pattern.
"""

from collections.abc import Sequence

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from module_maps.optimizers._muon import Muon, Scaling
from module_maps.optimizers._stepping import Beta
from trainer import BaseTrainer, Group, parameter_groups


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
    named = parameter_groups(model, [Group(pattern, lr=0) for pattern in adamw_for])
    excluded = {parameter for group in named if "lr" in group for parameter in group["params"]}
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


def _hidden_matrices(model: nn.Module) -> set[Tensor]:
    matrices, others = [], set()
    for path, module in model.named_modules():
        is_head = path.rpartition(".")[2] in ("head", "lm_head", "classifier")
        for name, parameter in module.named_parameters(recurse=False):
            # A bare matrix that isn't called a weight is a table, such as of positions.
            is_layer = parameter.ndim > 1 and "weight" in name
            if is_layer and not isinstance(module, nn.LayerNorm | nn.RMSNorm):
                matrices.append(parameter)
            if is_head or isinstance(module, nn.Embedding | nn.EmbeddingBag):
                others.add(parameter)
    return set(matrices) - others - set(matrices[-1:])
