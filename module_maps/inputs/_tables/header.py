"""Finds the header among the first rows of a table, and matches the names of columns."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from typing import Literal

from pydantic import NonNegativeInt

#: As in pandas: how many rows lie above it, blank lines apart. None if there is no header.
Header = NonNegativeInt | Literal["infer"] | None

#: How many rows are looked at to find the header and the separator.
FIRST_ROWS = 200
_LONGEST_TITLE = 10


def name_key(name: str) -> str:
    """The same for names that differ only in letter case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def count_names(cells: Sequence[str], expected: Collection[str]) -> int:
    return len(set(map(name_key, cells)) & set(map(name_key, expected)))


def infer_header(rows: Sequence[Sequence[str]], expected: Collection[str]) -> int:
    """Titles and notes have fewer cells than the table, so it's the first full row or above."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    most = max(filled)
    candidates = range(filled.index(most) + 1)
    found, _, best = max((count_names(rows[i], expected), filled[i], -i) for i in candidates)
    if found:
        return -best
    # A title with commas in it may look full. But a number may be a cell of a file with no header.
    words = [name for name in expected if not name.isdecimal()]
    naming = [i for i, row in enumerate(rows) if count_names(row, words)]
    if len(naming) == 1 and naming[0] < _LONGEST_TITLE:
        return naming[0]
    # One cell short, since an index column often has no name.
    return next(i for i in candidates if filled[i] >= max(most - 1, min(most, 2)))
