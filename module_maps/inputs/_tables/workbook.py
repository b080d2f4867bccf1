"""Finds the table in an xlsx workbook."""

import logging
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from module_maps._extras import import_extra
from module_maps.inputs._tables.delimited import Grid
from module_maps.inputs._tables.header import (
    FIRST_ROWS,
    Header,
    count_names,
    infer_header,
    name_key,
)
from trainer import DataError

_log = logging.getLogger("modmap")


def read_workbook(
    path: Path,
    sheet: str | int | None,
    header: Header,
    decimal: str | None,
    expected: Collection[str],
) -> Grid:
    import_extra("openpyxl", "tables")
    pandas = import_extra("pandas", "tables")
    # openpyxl warns of styles and extensions that it lacks, none of which bears on the cells.
    with warnings.catch_warnings(action="ignore"), pandas.ExcelFile(path, "openpyxl") as book:
        sheets = book.sheet_names
        if sheet is not None:
            sheets = [name for name in sheets if name_key(name) == name_key(str(sheet))]
            if not sheets and isinstance(sheet, int):
                sheets = book.sheet_names[sheet : sheet + 1]
            if not sheets:
                raise DataError(f"{path} has no sheet {sheet!r}, only {book.sheet_names}")

        def read(name: str, rows: int | None = None) -> Grid:
            cells = book.parse(name, header=None, dtype=object, na_filter=False, nrows=rows)
            return _below_header(cells, header, decimal, expected)

        def suitability(name: str) -> tuple[int, bool]:
            grid = read(name, FIRST_ROWS)
            return count_names(grid.names or (), expected), len(grid.lines) > 0

        if len(sheets) == 1:
            return read(sheets[0])
        chosen = max(sheets, key=suitability)
        _log.info("Reading the sheet %r of %s. For another, set input.sheet.", chosen, path.name)
        return read(chosen)


def _below_header(
    cells: Any, header: Header, decimal: str | None, expected: Collection[str]
) -> Grid:
    if header == "infer":
        first = cells[:FIRST_ROWS].map(str).to_numpy().tolist()
        header = infer_header(first, expected) if first else 0
    start = 0 if header is None else header + 1
    names = [*map(str, cells.iloc[header])] if 0 < start <= len(cells) else None

    def written(cell: Any) -> str:
        if isinstance(cell, float):  # NaN stands for an error, such as #DIV/0!.
            return "" if np.isnan(cell) else str(cell).replace(".", decimal or ".")
        return str(cell)

    def typed(column: Any) -> Any:
        numbers = column.mask(column == "").infer_objects()
        return numbers if numbers.dtype.kind in "iuf" else column.map(written)

    return Grid(names, cells[start:].apply(typed), np.arange(start, len(cells)) + 1)
