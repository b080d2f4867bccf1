"""Muon (Jordan et al. 2024) for some parameters and AdamW for the rest, as one optimizer.

torch's own Muon takes only matrices, which rules out convolution kernels, and always iterates in
bf16, which most CPUs are slow at.
"""

import math
from collections.abc import Collection
from typing import Any, Literal

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from module_maps._sharding import sharded_like, whole
from module_maps.optimizers._stepping import GroupwiseOptimizer, blended

Scaling = Literal["original", "match_rms_adamw"]

_QUINTIC = 3.4445, -4.7750, 2.0315


class Muon(GroupwiseOptimizer):
    def __init__(
        self,
        groups: list[dict[str, Any]],
        matrices: Collection[Tensor],
        adamw_lr: float | None,
        **defaults: Any,
    ) -> None:
        """Each group is split into its `matrices` and the rest."""
        split, rate = [], {} if adamw_lr is None else {"lr": adamw_lr}
        for uses_muon in (True, False):
            for group in groups:
                members = [p for p in group["params"] if (p in matrices) == uses_muon]
                own = {**({} if uses_muon else rate), **group, "params": members}
                split += [{**own, "uses_muon": uses_muon}] if members else []
        super().__init__(split, defaults)

    def step_group(self, group: dict[str, Any], weights: list[Tensor], grads: list[Tensor]) -> None:
        if not group["uses_muon"]:
            return self._step_adamw(group, weights, grads)
        momenta = self.buffers(weights, "momentum_buffer")
        torch._foreach_lerp_(momenta, grads, 1 - group["momentum"])
        updates = blended(grads, momenta, group["momentum"]) if group["nesterov"] else momenta
        torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = {}
        for weight, update in zip(weights, updates, strict=True):
            by_shape.setdefault(weight.shape, []).append((weight, update))
        for pairs in by_shape.values():  # Matrices of one shape go through the iteration together.
            stacked = torch.stack([whole(update).flatten(1) for _, update in pairs])
            rate = group["lr"] * _scale(stacked.shape[1], stacked.shape[2], group["scaling"])
            for (weight, _), step in zip(
                pairs, orthogonalized(stacked, group["ns_steps"]), strict=True
            ):
                weight.add_(sharded_like(step.reshape(weight.shape), weight), alpha=-rate)

    def _step_adamw(
        self, group: dict[str, Any], weights: list[Tensor], grads: list[Tensor]
    ) -> None:
        means, squares = self.buffers(weights, "exp_avg"), self.buffers(weights, "exp_avg_sq")
        counts = [self.state[weight].setdefault("step", torch.zeros(())) for weight in weights]
        first, second = group["betas"]
        options = {name: group[name] for name in ("lr", "weight_decay", "eps")}
        options |= {"beta1": first, "beta2": second, "amsgrad": False, "maximize": False}
        if all(map(_is_plain, (*weights, *grads))):
            # One pass over each tensor. torch's own function would also import its compiler.
            torch._foreach_add_(counts, 1)
            torch._fused_adamw_(weights, grads, means, squares, [], counts, **options)
        else:
            adamw(weights, grads, means, squares, [], counts, **options)


def _is_plain(tensor: Tensor) -> bool:
    is_dense = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.is_contiguous()
    return is_dense and tensor.is_cpu and tensor.dtype == torch.float32


def orthogonalized(matrices: Tensor, steps: int) -> Tensor:
    """Newton-Schulz on a stack: each singular value is brought near 1."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.bfloat16() if matrices.is_cuda else matrices
    x = x.mT if is_tall else x
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    linear, cubic, quintic = _QUINTIC
    for _ in range(steps):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear
        )
    return x.mT if is_tall else x


def _scale(rows: int, columns: int, scaling: Scaling) -> float:
    if scaling == "original":
        return math.sqrt(max(1, rows / columns))
    return 0.2 * math.sqrt(max(rows, columns))
