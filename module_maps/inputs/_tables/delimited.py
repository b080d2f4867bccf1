"""Splits delimited text into cells. Each stays text, since pandas would make 7 of 007."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from module_maps._extras import import_extra
from module_maps.inputs._tables.header import FIRST_ROWS, Header, count_names, infer_header
from trainer import DataError, OptsError, read_text

#: The first wins a tie: commas also occur within names and numbers.
_SEPARATORS = "\t;|,"
_UNIT_SEPARATOR = "\x1f"
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".lz4": "lz4", ".zst": "zstd"}


class Grid(NamedTuple):
    #: The header's cells, or None.
    names: list[str] | None
    #: A DataFrame of the rows below it.
    frame: Any
    lines: np.ndarray
    sep: str | None = None


class _Record(NamedTuple):
    line: int
    last_line: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return len(self.cells) < 2 and not "".join(self.cells).strip()


_BLANK = _Record(1, 1, [""])


def read_delimited(
    path: Path, sep: str | None, header: Header, encoding: str | None, expected: Collection[str]
) -> Grid:
    data = _read_as_utf8(path, encoding)
    if sep is not None and len(sep) != 1:
        data, sep = _with_plain_separator(data, sep), _UNIT_SEPARATOR
    sep = sep or max(_SEPARATORS, key=lambda each: _suitability(data, each, header, expected))
    first = _first_records(data, sep, header)
    position = _header_position(first, header, expected)
    if position >= len(first):
        raise DataError(f"{path} has only {len(first)} rows, but input.header is {header}")
    top = first[position]
    skipped = top.line - 1 if header is None else top.last_line
    body = data[sum(map(len, itertools.islice(io.BytesIO(data), skipped))) :]
    frame, lines = _parse_regular(body, sep, top) or _parse_any(path, body, sep, top, skipped)
    return Grid(None if header is None else top.cells, frame, lines + skipped, sep)


def _read_as_utf8(path: Path, encoding: str | None) -> bytes:
    cure = "Save it as UTF-8, or name its encoding, as in input.encoding=cp1252 or utf-16."
    unpacking = functools.partial(
        import_extra("pyarrow", "tables").input_stream,
        compression=_COMPRESSIONS.get(path.suffix.lower()),
    )
    try:
        data = read_text(path, encoding=encoding or "UTF-8", cure=cure, opener=unpacking).encode()
    except LookupError:
        raise OptsError(f"input.encoding: there is no encoding {encoding!r}") from None
    if not re.search(rb"\S", data):
        raise DataError(f"{path} is empty")
    return data if data[-1:] == b"\n" and data[-2:] != b"\n\n" else data.rstrip(b"\n") + b"\n"


def _with_plain_separator(data: bytes, pattern: str) -> bytes:
    """A longer separator is a regular expression, as it is for pandas."""
    try:
        compiled = re.compile(pattern.encode())
    except re.error as error:
        raise OptsError(f"input.sep: {pattern!r} is no regular expression: {error}") from None
    plain = _UNIT_SEPARATOR.encode()
    return b"\n".join(compiled.sub(plain, line.strip(b" ")) for line in data.split(b"\n"))


def _records(data: bytes, sep: str) -> Iterator[_Record]:
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(map(bytes.decode, io.BytesIO(data)), delimiter=sep, skipinitialspace=True)
    line = 1
    for cells in reader:
        yield _Record(line, reader.line_num, cells)
        line = reader.line_num + 1


def _first_records(data: bytes, sep: str, header: Header) -> list[_Record]:
    count = FIRST_ROWS + (header if isinstance(header, int) else 0)
    records = (record for record in _records(data, sep) if not record.is_blank)
    return list(itertools.islice(records, count)) or [_BLANK]


def _header_position(first: list[_Record], header: Header, expected: Collection[str]) -> int:
    if header == "infer":
        return infer_header([record.cells for record in first], expected)
    return header or 0


def _suitability(data: bytes, sep: str, header: Header, expected: Collection[str]) -> Any:
    first = _first_records(data, sep, header)
    rows = [record.cells for record in first[_header_position(first, header, expected) :]] or [[]]
    found = 0 if header is None else count_names(rows[0], expected)
    return found, bool(found) or len(rows[0]) > 1, sum(len(row) == len(rows[0]) for row in rows)


def _read_csv(body: bytes, sep: str, width: int, **options: Any) -> Any:
    names = [str(position) for position in range(width)]
    return import_extra("pandas", "tables").read_csv(
        io.BytesIO(body),
        sep=sep,
        header=None,
        names=names,
        dtype="string[pyarrow]",
        keep_default_na=False,
        **options,
    )


def _parse_regular(body: bytes, sep: str, top: _Record) -> tuple[Any, np.ndarray] | None:
    """With the fast parser, which serves if each line is empty or one whole row."""
    width, last_line = len(top.cells), body[body.rfind(b"\n", 0, -1) + 1 :]
    has_odd_quotes = b'"' in body and (f'{sep} "'.encode() in body or last_line.count(b'"') % 2)
    first = next((record for record in _records(body, sep) if record.cells), _BLANK)
    if sep == " " or has_odd_quotes or len(first.cells) != width:
        return None
    try:
        frame = _read_csv(body, sep, width, engine="pyarrow")
    except ValueError:
        return None
    ends = np.flatnonzero(np.frombuffer(body, np.uint8) == ord("\n"))
    lines = 1 + np.flatnonzero(np.diff(ends, prepend=-1) > 1)
    return (frame, lines) if width > 1 and len(frame) == len(lines) else None


def _parse_any(
    path: Path, body: bytes, sep: str, top: _Record, skipped: int
) -> tuple[Any, np.ndarray]:
    """pandas would pad a short row, and can't say on which line a row begins."""
    named = max((i + 1 for i, cell in enumerate(top.cells) if cell.strip()), default=0)
    width = widest = len(top.cells)
    lines, is_row, text_lines = [], [], body.splitlines(keepends=True)
    for record in _records(body, sep):
        line, cells = record.line + skipped, record.cells
        if record.last_line > record.line or (cells and cells[-1].endswith("\n")):
            _check_quotes(path, line, text_lines[record.line - 1 : record.last_line], sep)
        if len(cells) != width and "".join(cells if len(cells) < named else cells[width:]).strip():
            raise DataError(
                f"{path}, line {line}: {len(cells)} cells, but line {top.line} has {width}. Mend "
                f"or delete the line. If the separator isn't {sep!r}, set input.sep; if line "
                f"{top.line} isn't the header, set input.header."
            )
        widest = max(widest, len(cells))
        lines.append(record.line)
        is_row.append(bool(text_lines[record.line - 1].strip()) or not record.is_blank)
    # A first row of the full width, from which pandas learns it.
    padded = f'""{sep}'.encode() * widest + b"\n" + body
    try:
        frame = _read_csv(padded, sep, widest + 1, skipinitialspace=True, skip_blank_lines=False)
    except ValueError as error:
        raise DataError(f"can't read {path}: {str(error).strip()}") from None
    kept = np.flatnonzero(is_row)
    return frame.iloc[kept + 1, :width], np.array(lines, dtype=np.int64)[kept]


def _check_quotes(path: Path, line: int, lines: list[bytes], sep: str) -> None:
    """A stray quote would swallow the rows that follow it."""
    try:
        next(
            csv.reader(map(bytes.decode, lines), delimiter=sep, skipinitialspace=True, strict=True)
        )
    except csv.Error:
        raise DataError(f'{path}, line {line}: a quote (") is opened and not closed') from None
