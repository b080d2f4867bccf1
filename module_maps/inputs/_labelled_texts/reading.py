"""Reads texts, and their labels, from a table or from JSON Lines."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from module_maps._extras import import_extra
from module_maps.inputs._json_lines import JSON_LINES, read_json_lines
from module_maps.inputs._tables.file import Table, read_table
from module_maps.inputs._tables.header import name_key
from module_maps.inputs._tables.later_files import read_later_table
from module_maps.inputs._tables.numbers import FEW, NumberReader
from module_maps.inputs._tables.target import classes_in, read_targets
from trainer import DataError


def read_columns(path: Path, names: list[str], is_later: bool, **layout: Any) -> Table:
    """A table with at least the columns `names`. `layout` is for `read_table`."""
    if path.suffix.lower() not in JSON_LINES:
        table = (read_later_table if is_later else read_table)(path, expected=names, **layout)
        if len(set(map(table.find, names))) < len(names):
            raise DataError(f"{path}: input.text and input.target name the same column")
        return table
    lines, rows = [], []
    for line, record in read_json_lines(path):
        lines.append(line)
        rows.append([_cell(record, name, f"{path}, line {line}") for name in names])
    if not rows:
        raise DataError(f"{path} is empty")
    series = import_extra("pandas", "tables").Series
    columns = [series(cells, dtype="string") for cells in zip(*rows, strict=True)]
    return Table(path, names, columns, np.array(lines), sep="\n", decimal=None)


def classes_of(table: Table, target: str) -> list[str]:
    classes = classes_in(table, target, as_written=False)
    if len(classes) > max(FEW, len(table) / 2):
        raise DataError(
            f"{table.path}: the target {target!r} has {len(classes):,} different values in "
            f"{len(table):,} rows, so they aren't classes. Name another input.target."
        )
    return classes


def labels_of(table: Table, target: str, classes: list[str]) -> np.ndarray:
    column = {"name": target, "as_written": False}
    spec = {"task": "classification", "target": column, "classes": classes}
    return read_targets(NumberReader(table), spec)


def _cell(record: dict[str, Any], name: str, place: str) -> str:
    """As a table's would be, so that a model trained on one format scores the other."""
    keys = [name] if name in record else [key for key in record if name_key(key) == name_key(name)]
    if len(keys) != 1:
        raise DataError(f"{place}: no key {name!r}. Its keys are {', '.join(map(repr, record))}.")
    value = record[keys[0]]
    if isinstance(value, list | dict):
        raise DataError(f"{place}: {name!r} must be text or a number, not {json.dumps(value)[:40]}")
    if value is None or value != value:  # Python's json writes an empty cell as NaN.
        return ""
    if isinstance(value, str):
        return value.replace("\r\n", "\n").strip()
    return str(value).removesuffix(".0")
