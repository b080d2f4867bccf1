"""Tells a table's copied rows from rows that are merely equal."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from module_maps._extras import import_extra

#: Copies make this many times more equal pairs than chance does, and leave at least one row in
#: this many distinct.
_MARGIN = 10
#: A row that fills more of the table, over _MARGIN times, is a common case such as all zeros.
_LARGEST_SHARE = 0.02


def copied_rows(columns: Sequence[Any]) -> np.ndarray | None:
    """A number for each row, which its copies share. None if the table has no copies.

    Columns of few values repeat whole rows by chance, and new data will too. Holding all of those
    out together would test on combinations that training never saw, or saw with another target.
    """
    factorize, size = import_extra("pandas", "tables").factorize, len(columns[0])
    groups, by_chance = np.zeros(size, np.int64), 1.0
    for column in columns:
        codes = factorize(column, use_na_sentinel=False)[0]
        groups, distinct = factorize(groups * size + codes)
        if len(distinct) == size:
            return None
        by_chance *= _share_of_equal_pairs(codes)
    is_rare = np.bincount(groups)[groups] <= max(_MARGIN, _LARGEST_SHARE * size)
    if not is_rare.all():
        rest = copied_rows([column[is_rare] for column in columns]) if is_rare.any() else None
        if rest is None:
            return None
        numbers = size + np.arange(size)
        numbers[is_rare] = rest
        return factorize(numbers)[0]
    are_copies = _share_of_equal_pairs(groups) > _MARGIN * by_chance
    return groups if are_copies and _MARGIN * len(distinct) >= size else None


def reunited(is_held: np.ndarray, copies: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Each copy goes to the side of the first, and no other row moves. A stratum that would be left
    with nothing to train on gives nothing."""
    _, firsts, places = np.unique(copies, return_index=True, return_inverse=True)
    is_held = is_held[firsts[places]]
    return is_held & np.isin(strata, strata[~is_held])


def _share_of_equal_pairs(codes: np.ndarray) -> float:
    counts = np.bincount(codes)
    return float(counts @ (counts - 1)) / (len(codes) * (len(codes) - 1))
