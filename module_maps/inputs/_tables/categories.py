"""Vocabularies of categories and classes, in which Yes and yes are one, as are 1 and 1.0."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

#: Only so many of the commonest spellings are counted, so that ids and free text cost little.
MOST_SPELLINGS = 20_000

_NUMBER = re.compile(r"-?\d+(\.\d+)?")


def count_categories(column: Any, as_written: bool) -> Counter[str]:
    """The rows of each category, under its commonest spelling."""
    spellings = column.value_counts(sort=False).nlargest(MOST_SPELLINGS)
    names: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for spelling, count in sorted(spellings.items(), key=lambda item: (-item[1], item[0])):
        counts[names.setdefault(_key(spelling, as_written), spelling)] += count
    return counts


def in_order(categories: Sequence[str]) -> list[str]:
    """Numbers by size, then the rest by the alphabet."""

    def rank(category: str) -> tuple[float, str, str, str]:
        key = _key(category, False)
        return float(key) if _NUMBER.fullmatch(key) else np.inf, key.casefold(), key, category

    return sorted(categories, key=rank)


def category_codes(column: Any, categories: Sequence[str], as_written: bool) -> np.ndarray:
    """Each cell's place among the categories, or -1."""
    places = {_key(category, as_written): place for place, category in enumerate(categories)}
    # A spreadsheet that opens and saves the file makes 7 of 007.
    shortened = Counter(key.lstrip("0") or "0" for key in places if key.isdecimal())
    for key, place in list(places.items()):
        if key.isdecimal() and shortened[short := key.lstrip("0") or "0"] == 1:
            places[short] = place
    codes, distinct = column.factorize()
    found = [places.get(_key(cell, as_written), -1) for cell in distinct.tolist()]
    return np.array(found, dtype=np.int32)[codes]


def _key(cell: str, as_written: bool) -> str:
    key = unicodedata.normalize("NFC", cell)
    if number := re.fullmatch(r"(-?\d+)[.,](0+|\d+)", key):
        if not number[2].strip("0") and len(number[2]) < 3:
            return number[1]
        return key if as_written else f"{number[1]}.{number[2]}"
    # In a code of a letter or two, such as the genotypes Aa and aa, the case may be the point.
    is_word = len(key) > 2 or key.lower() == "no"
    return " ".join(key.casefold().split()) if is_word and not as_written else key
