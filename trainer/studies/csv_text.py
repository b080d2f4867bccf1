"""Writes CSV in which text stays text."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

#: How a cell begins that a spreadsheet would run, unless it is just a number. Some run
#: the full-width signs too.
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def as_csv(columns: Mapping[str, Sequence[Any]]) -> str:
    text = io.StringIO()
    rows = [columns, *zip(*columns.values(), strict=True)]
    # With "\r\n" as the terminator, the writer quotes a cell that holds either character.
    for row in rows:
        csv.writer(text).writerow(map(_inert, row))
        text.truncate(text.seek(text.tell() - 2))
        text.write("\n")
    return text.getvalue()


def _inert(cell: Any) -> Any:
    is_live = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_live else cell
