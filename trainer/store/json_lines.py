"""Reads a log of one JSON object a line, which a run may be writing or an editor may have saved."""

import json
from collections.abc import Callable
from typing import Any

Row = dict[str, Any]


def parse_rows(content: bytes, is_sound: Callable[[Row], bool]) -> tuple[list[Row], list[int]]:
    """The sound rows, and the numbers of the damaged lines. Half a last line is neither."""
    rows, damaged = [], []
    for number, line in enumerate(content.splitlines(keepends=True), start=1):
        try:
            row = json.loads(line)
        except ValueError:
            row = None
        if isinstance(row, dict) and is_sound(row):
            rows.append(row)
        elif line.strip() and line.endswith((b"\n", b"\r")):
            damaged.append(number)
    return rows, damaged
