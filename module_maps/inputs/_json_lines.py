"""Reads JSON Lines: a JSON object on each line."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainer import DataError

JSON_LINES = (".jsonl", ".ndjson", ".json")


def read_json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each record with the number of its line, from 1. Blank lines are skipped."""
    try:
        # Bad bytes are let through so that they can be refused with their line.
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as lines:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    yield number, _parse(line, f"{path}, line {number}")
    except OSError as error:
        raise DataError(f"can't read {path}: {error.strerror}") from None


def _parse(line: str, place: str) -> dict[str, Any]:
    try:
        line.encode()
    except UnicodeEncodeError:
        raise DataError(f"{place}: not UTF-8 text. Save the file as UTF-8.") from None
    rule = "Each line must hold one whole JSON object."
    try:
        # Files that were joined end to end each bring their byte-order mark.
        record = json.loads(line.removeprefix("\ufeff").rstrip("\n"))
        if "\\ud" in line or "\\uD" in line:
            json.dumps(record, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise DataError(f"{place}: not valid JSON ({problem}). {rule}") from None
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise DataError(f"{place}: the escape {half} is only half of a character") from None
    if not isinstance(record, dict):
        raise DataError(f"{place}: not a JSON object, but {line.strip()[:30]!r}. {rule}")
    return record
