"""Reads a table that comes after training, and may have been saved unlike the training file."""

import itertools
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from module_maps.inputs._tables.file import Table, read_table
from module_maps.inputs._tables.header import Header, count_names
from module_maps.inputs._tables.numbers import mark_shown_in
from trainer import DataError


def read_later_table(
    path: Path,
    *,
    expected: Collection[str],
    sep: str | None = None,
    header: Header = "infer",
    encoding: str | None = None,
    **options: Any,
) -> Table:
    """The run's options hold where the file doesn't show that it differs."""
    # UTF-8 first, since cp1252 and its like decode any bytes, and UTF-8 only its own.
    encodings = dict.fromkeys([None, encoding])
    layouts = dict.fromkeys([(sep, header), (None, None if header is None else "infer")])
    unfit: list[Table] = []
    problems: dict[str | None, DataError] = {}
    for code, (cut, top) in itertools.product(encodings, layouts):
        try:
            table = read_table(
                path, sep=cut, header=top, encoding=code, expected=expected, **options
            )
        except DataError as error:
            problems.setdefault(code, error)
            continue
        has_columns = len(table.names) > 1 if header is None else count_names(table.names, expected)
        if has_columns:
            return _with_its_own_decimal(table)
        unfit.append(table)
    # A lone column may have no header. Otherwise the caller names a column that is missing.
    if encoding in problems and not (unfit and header is None):
        raise problems[encoding]
    return _with_its_own_decimal(unfit[0])


def _with_its_own_decimal(table: Table) -> Table:
    if table.decimal and table.sep:
        return replace(table, decimal=mark_shown_in(table) or table.decimal)
    return table
