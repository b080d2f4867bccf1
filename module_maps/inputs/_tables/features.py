"""Decides what each column is, and fits it to the training rows.

A feature is a dict of plain data, since it is saved in the run's data_spec.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from module_maps.inputs._tables.categories import category_codes, count_categories, in_order
from module_maps.inputs._tables.dates import looks_like_dates, read_dates
from module_maps.inputs._tables.file import holds_numbers
from module_maps.inputs._tables.numbers import (
    FEW,
    NumberReader,
    are_codes,
    has_leading_zeros,
    looks_numeric,
    sample_of,
    unit_of,
)

Feature = dict[str, Any]

IDENTIFIER = "an id or free text"
ID_NAME = re.compile(
    r"(?i:(.*[\W_])?id|index|(row|serial)[\W_]?(no|number)?|Unnamed: 0)|.*[a-z]I[dD]"
)
_YEAR, _WEEK, _DAY = 365.2425, 7, 1


class LeftOut(Exception):
    """A column that a model can't learn from, and why."""


@dataclass(frozen=True)
class Fitter:
    reader: NumberReader
    #: The training rows.
    rows: np.ndarray
    categorical: Collection[str]
    numeric: Collection[str]
    date_format: str | None
    max_categories: int

    def fit(self, name: str) -> tuple[Feature, np.ndarray]:
        """The feature, and its values in every row."""
        table = self.reader.table
        column = table.column(name)
        sample = sample_of(column)
        listed = f"[{name!r}]" if re.search(r"\W", name) else f"[{name}]"
        cure = f", or set input.categorical={listed} or input.ignore={listed}"
        if name in self.categorical:
            return self._categories(name)
        if name not in self.numeric and not holds_numbers(column):
            if looks_like_dates(sample):
                return self._dates(name, cure)
            if not looks_numeric(sample) or self._are_codes(name, sample, listed):
                return self._categories(name)
        values = self.reader.read(name, cure)
        if name not in self.numeric and ID_NAME.fullmatch(name) and _is_id(values[self.rows]):
            raise LeftOut(IDENTIFIER)
        feature = {"name": name, "kind": "number", "unit": unit_of(column)}
        return feature | self._scaling(values), values

    def _are_codes(self, name: str, sample: list[str], listed: str) -> bool:
        if are_codes(sample) or not has_leading_zeros(sample):
            return are_codes(sample)
        table = self.reader.table
        raise table.refusal(
            name,
            table.text(name).str.match(r"0\d").to_numpy(bool),
            f"may be a code or a number. Set input.categorical={listed} or input.numeric={listed}.",
        )

    def _scaling(self, values: np.ndarray) -> Feature:
        trained = values[self.rows]
        if np.isnan(trained).all() or (trained == trained[0]).all():
            raise LeftOut("constant")
        return scaling_of(trained) | {"has_empty_flag": bool(np.isnan(trained).any())}

    def _dates(self, name: str, cure: str) -> tuple[Feature, np.ndarray]:
        days, date_format = read_dates(self.reader.table, name, self.date_format, cure)
        has_times = np.nan_to_num(days[self.rows] % 1).any()
        cycles = [_YEAR, _WEEK, _DAY] if has_times else [_YEAR, _WEEK]
        feature = {"name": name, "kind": "date", "format": date_format, "cycles": cycles}
        return feature | self._scaling(days), days

    def _categories(self, name: str) -> tuple[Feature, np.ndarray]:
        column, as_written = self.reader.table.text(name), name in self.categorical
        counts = count_categories(column.iloc[self.rows], as_written)
        if len(counts) == 1:
            raise LeftOut("constant")
        least = 1 if len(counts) <= FEW or as_written else 2
        kept = {k: n for k, n in counts.most_common(self.max_categories) if n >= least}
        filled = len(self.rows) - counts[""]
        if not as_written and sum(kept.values()) - kept.get("", 0) < filled / 10:
            raise LeftOut(IDENTIFIER)
        categories = in_order(list(kept))
        feature = {"name": name, "kind": "category", "as_written": as_written}
        return feature | {"categories": categories}, category_codes(column, categories, as_written)


def scaling_of(values: np.ndarray) -> dict[str, float]:
    finite = values[np.isfinite(values)]
    if not len(finite) or finite.min() == finite.max():
        return {"mean": float(finite[0]) if len(finite) else 0.0, "scale": 1.0}
    size = 2.0 ** (np.frexp(np.abs(finite).max())[1] - 1)  # So that squares can't overflow.
    finite = finite / size
    return {"mean": float(finite.mean() * size), "scale": float(finite.std() * size)}


def _is_id(values: np.ndarray) -> bool:
    return bool((values == values.round()).all()) and len(np.unique(values)) > 0.9 * len(values)
