"""The share of the targets' variance that is explained, averaged over the outputs."""

from typing import Any

import torch

from module_maps.meters._shapes import paired_numbers
from trainer import DataError


class R2:
    """Not torchmetrics' R2Score, which gives 1 whenever the squared errors sum to under 1e-4,
    and loses the variance of targets that lie far from 0.
    """

    def __init__(self) -> None:
        self._count = 0
        #: For each output: the targets' mean, their squared deviations, and the squared errors.
        self._sums: Any = None

    def update(self, outputs: dict[str, Any]) -> None:
        prediction, target = paired_numbers("r2", outputs)
        variance, mean = torch.var_mean(target, 0, correction=0)
        errors = (prediction - target).square().sum(0)
        self._add(len(target), torch.stack([mean, variance * len(target), errors]))

    def merge(self, other: "R2") -> None:
        self._add(other._count, other._sums)

    def compute(self) -> float:
        _, deviations, errors = self._sums
        if_constant = (errors == 0).double()
        return float(torch.where(deviations == 0, if_constant, 1 - errors / deviations).mean())

    def _add(self, count: int, sums: Any) -> None:
        before, self._count = self._count, self._count + count
        if not before:
            self._sums = sums
            return
        if sums.shape != self._sums.shape:
            raise DataError("the meter r2 needs the same number of outputs in every batch")
        mean, deviations, errors = sums.to(self._sums.device)
        shift, share = mean - self._sums[0], count / self._count
        added = [shift * share, deviations + shift.square() * before * share, errors]
        self._sums = self._sums + torch.stack(added)
