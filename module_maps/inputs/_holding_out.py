"""Chooses rows to hold out, so that each class keeps its share."""

import zlib
from collections.abc import Hashable, Sequence

import numpy as np

_QUANTILES = 10


def stratified(strata: np.ndarray, fraction: float, seed: int, label: str) -> np.ndarray:
    """True for the rows held out. Each stratum keeps at least one row to train on."""
    size = len(strata)
    random = np.random.default_rng([seed, zlib.crc32(label.encode())])
    order = random.permutation(size)
    order = order[np.argsort(strata[order], kind="stable")]
    may_go = np.r_[False, strata[order][1:] == strata[order][:-1]]
    # Evenly spaced along the sorted rows, which gives each stratum its share to within a row.
    count = max(1, round(size * fraction))
    places = ((np.arange(count) + random.random()) * size / count).astype(np.int64)
    # One that falls on a stratum's first row moves to its last, if it has another.
    last = np.searchsorted(strata[order], strata[order[places]], side="right") - 1
    places = np.where(may_go[places], places, last)
    is_held = np.zeros(size, dtype=bool)
    is_held[order[places[may_go[places]]]] = True
    return is_held


def stratified_with_copies(
    contents: Sequence[Hashable], labels: np.ndarray | None, fraction: float, seed: int, label: str
) -> np.ndarray:
    """Rows of equal `contents` stay on one side, or the test would show what was learnt."""
    firsts: dict[Hashable, int] = {}
    first_rows = [firsts.setdefault(content, row) for row, content in enumerate(contents)]
    distinct, places = np.unique(first_rows, return_inverse=True)
    strata = np.zeros_like(distinct) if labels is None else labels[distinct]
    return stratified(strata, fraction, seed, label)[places]


def quantile_strata(values: np.ndarray) -> np.ndarray:
    """What stands for classes in a regression."""
    count = max(1, min(_QUANTILES, len(values) // 10))
    edges = np.quantile(values, np.linspace(0, 1, count + 1)[1:-1], method="lower")
    return np.searchsorted(edges, values).astype(np.int8)
