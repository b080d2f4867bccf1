"""Reads a CSV, TSV, Parquet or xlsx file into named columns whose rows know their lines."""

import difflib
import zipfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from module_maps._extras import import_extra
from module_maps.inputs._tables.delimited import Grid, read_delimited
from module_maps.inputs._tables.header import (
    Header,
    name_key,
)
from module_maps.inputs._tables.workbook import read_workbook
from trainer import DataError

_SHOWN_NAMES = 12
_PARQUET = (".parquet", ".pq")


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str]
    #: A pandas Series for each name: of numbers if the file stores them so, or else of text
    #: without the spaces around it, where an empty cell is "".
    columns: list[Any]
    #: Where each row is in the file, from 1.
    lines: np.ndarray
    #: None for a file that isn't text.
    sep: str | None
    decimal: str | None

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{self.path}, {'line' if self.sep else 'row'} {self.lines[row]}"

    def refusal(self, name: str, is_wrong: np.ndarray, problem: str) -> DataError:
        """The error about the first cell of the column for which `is_wrong` is true."""
        row = int(np.argmax(is_wrong))
        cell = self.text(name)[row][:60]
        return DataError(f"{self.place(row)}: {cell!r} in the column {name!r} {problem}")

    def matches(self, name: str) -> list[str]:
        """The columns of that very name, or else those that differ in letter case or spaces."""
        exact = [each for each in self.names if each == name.strip()]
        return exact or [each for each in self.names if name_key(each) == name_key(name)]

    def find(self, name: str) -> str:
        """The name as the file spells it. Refuses one that is missing or there twice."""
        found = self.matches(name)
        if len(found) > 1:
            raise DataError(f"{self.path} has {len(found)} columns called {name!r}: rename one")
        if not found:
            raise DataError(self._missing(name))
        return found[0]

    def column(self, name: str) -> Any:
        return self.columns[self.names.index(self.find(name))]

    def text(self, name: str) -> Any:
        """The column as a Series of text, even if the file stores numbers."""
        column = self.column(name)
        if not holds_numbers(column):
            return column
        return _as_text(column).str.removesuffix(".0")

    def take(self, rows: np.ndarray) -> "Table":
        """The rows for which `rows` is true."""
        if rows.all():
            return self
        columns = [column[rows].reset_index(drop=True) for column in self.columns]
        return replace(self, columns=columns, lines=self.lines[rows])

    def _missing(self, name: str) -> str:
        shown = ", ".join(repr(each[:60]) for each in self.names[:_SHOWN_NAMES])
        more = ", ..." if len(self.names) > _SHOWN_NAMES else ""
        message = f"{self.path} has no column {name!r}. Its columns are {shown}{more}."
        if near := difflib.get_close_matches(name, self.names, 1):
            return f"{message} Did you mean {near[0]!r}?"
        other = "input.sep" if self.sep else "input.sheet"
        return (
            f"{message} If those aren't its names, set {other}, or input.header to the number of "
            "rows above the header (null if there is none)."
        )


def read_table(
    path: Path,
    *,
    sep: str | None = None,
    decimal: str | None = None,
    header: Header = "infer",
    encoding: str | None = None,
    sheet: str | int | None = None,
    expected: Collection[str] = (),
    keep_empty_rows: bool = False,
) -> Table:
    """`expected` names some columns, which helps to find the separator, header and sheet."""
    for module in ("pandas", "pyarrow"):
        import_extra(module, "tables")
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".xlsb"):
        raise DataError(f"can't read {path}: save it as xlsx or CSV")
    if not path.exists():
        raise DataError(f"can't read {path}: there is no such file")
    try:
        if suffix in _PARQUET:
            grid = _read_parquet(path)
        elif suffix in (".xlsx", ".xlsm"):
            grid = read_workbook(path, sheet, header, decimal, expected)
        else:
            grid = read_delimited(path, sep, header, encoding, expected)
    except (OSError, ValueError, KeyError, SyntaxError, zipfile.BadZipFile) as error:
        raise DataError(f"can't read {path}: {error}") from None
    columns = [_tidy(column) for _, column in grid.frame.reset_index(drop=True).items()]
    given = grid.names or [str(position) for position in range(len(columns))]
    names = [name.strip() or f"Unnamed: {position}" for position, name in enumerate(given)]
    table = Table(path, names, columns, grid.lines, grid.sep, decimal)
    is_filled = np.zeros(len(table), dtype=bool)
    for column in columns:
        if not is_filled.all():
            is_filled |= (column.notna() & (column != "")).to_numpy(bool)
    if not is_filled.any():
        raise DataError(f"{path} has no rows below its header")
    if not keep_empty_rows:
        return table.take(is_filled)
    if len(columns) == 1 or suffix in _PARQUET:
        return table
    # Spreadsheets leave empty rows below the data, and no other row's place depends on those.
    return table.take(np.arange(len(table)) <= np.flatnonzero(is_filled)[-1])


def holds_numbers(column: Any) -> bool:
    """Whether the file stores the column as numbers, and not as text."""
    return column.dtype.kind in "iuf"


def _tidy(column: Any) -> Any:
    if column.dtype == "category":
        column = column.astype(object).infer_objects()
    if holds_numbers(column):
        return column
    text = _as_text(column)
    # Stripping costs as much as parsing. As signed bytes, spaces and all but ASCII are below 33.
    chunks = import_extra("pyarrow", "tables").chunked_array(text).chunks
    lowest = (np.frombuffer(each.buffers()[2] or b"", np.int8).min(initial=33) for each in chunks)
    return text.str.strip() if min(lowest, default=33) < 33 else text


def _as_text(column: Any) -> Any:
    return column.astype("string[pyarrow]").fillna("")


def _decoded(cell: Any) -> Any:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell


def _read_parquet(path: Path) -> Grid:
    frame = import_extra("pandas", "tables").read_parquet(path)
    if named := [name for name in frame.index.names if name not in (None, *frame.columns)]:
        frame = frame.reset_index(named)
    for position in np.flatnonzero(frame.dtypes == "object"):
        frame.isetitem(position, frame.iloc[:, position].map(_decoded))
    return Grid([*map(str, frame.columns)], frame, np.arange(1, len(frame) + 1))
