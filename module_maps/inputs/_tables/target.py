"""Reads the target column, and decides between classification and regression."""

from typing import Any, Literal

import numpy as np

from module_maps.inputs._tables.categories import (
    MOST_SPELLINGS,
    category_codes,
    count_categories,
    in_order,
)
from module_maps.inputs._tables.file import Table, holds_numbers
from module_maps.inputs._tables.numbers import (
    EMPTY,
    FEW,
    NumberReader,
    are_codes,
    looks_numeric,
    sample_of,
    unit_of,
)
from trainer import DataError

Task = Literal["classification", "regression"]

#: Up to so many different whole numbers are classes; up to `FEW`, if they are about as common.
_SURELY_CLASSES = 10
_AS_CLASSES = ", or set input.task=classification"


def with_targets(table: Table, name: str, classes: list[str] | None = None) -> Table:
    """Without the rows that have no target. NA and None are classes, except among numbers."""
    column = table.column(name)
    if holds_numbers(column):
        is_empty = column.isna()
    else:
        sample = sample_of(column) if classes is None else [c for c in classes if c not in EMPTY]
        is_numeric = looks_numeric(sample) or classes == []
        is_empty = column.isin({*EMPTY} - {*(classes or ())} if is_numeric else [""])
    if is_empty.all():
        raise DataError(f"{table.path}: the target column {name!r} is empty")
    return table.take(~is_empty.to_numpy(bool))


def choose_task(reader: NumberReader, name: str) -> tuple[Task, str]:
    """The task, and what about the target says so."""
    column = reader.table.column(name)
    sample = sample_of(column)
    is_codes = are_codes(sample)
    if not holds_numbers(column) and (is_codes or not looks_numeric(sample)):
        count = column.nunique()
        if count > max(FEW, len(column) / 2):
            raise DataError(
                f"{reader.table.path}: the target {name!r} isn't numbers, and has {count:,} "
                f"different values in {len(column):,} rows. Name another input.target{_AS_CLASSES}."
            )
        return "classification", "holds codes" if is_codes else "holds text"
    values, counts = np.unique(read_numbers(reader, name, cure=_AS_CLASSES), return_counts=True)
    if len(values) <= 2:
        return "classification", "has only two values"
    if unit := unit_of(column):
        return "regression", f"holds amounts in {unit}"
    if (values != values.round()).any():
        return "regression", "holds fractions"
    is_even = counts.min() >= max(3, counts.max() / 5) and np.ptp(values) == len(values) - 1
    is_few = len(values) <= (FEW if is_even else _SURELY_CLASSES) and counts.mean() >= 2
    if is_few:
        return "classification", f"holds only {len(values)} different whole numbers"
    return "regression", f"holds {len(values):,} different numbers"


def read_numbers(reader: NumberReader, name: str, unit: str = "", cure: str = "") -> np.ndarray:
    values = reader.read(name, cure, unit)
    if not np.isfinite(values).all():
        problem = "can't be a target. Mend or empty the cell."
        raise reader.table.refusal(name, ~np.isfinite(values), problem)
    return values


def classes_in(table: Table, name: str, as_written: bool) -> list[str]:
    counts = count_categories(table.text(name), as_written)
    if not 1 < len(counts) < MOST_SPELLINGS:
        found = f"only the value {next(iter(counts))!r}" if len(counts) == 1 else "too many classes"
        raise DataError(f"{table.path}: the target {name!r} has {found}")
    return in_order(list(counts))


def read_targets(reader: NumberReader, spec: dict[str, Any]) -> np.ndarray:
    """The labels or values, by a fitted data_spec."""
    table, target = reader.table, spec["target"]
    if spec["task"] == "regression":
        return read_numbers(reader, target["name"], target["unit"])
    column = table.text(target["name"])
    labels = category_codes(column, spec["classes"], target["as_written"])
    if (is_unseen := labels < 0).any():
        raise table.refusal(
            target["name"],
            is_unseen,
            f"is not among the classes of the training rows ({listed(spec['classes'])}), so it "
            f"can't be scored. Mend or empty such cells: the file has {is_unseen.sum():,}.",
        )
    return labels.astype(np.int64)


def listed(names: list[str], most: int = 12) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
