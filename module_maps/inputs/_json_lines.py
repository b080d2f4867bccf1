"""Reads JSON Lines: a JSON object on each line."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trainer import DataError, json_mistake, text_pieces

JSON_LINES = (".jsonl", ".ndjson", ".json")
#: A tab that was typed within quotes can only mean a tab.
_DECODER = json.JSONDecoder(strict=False)


def read_json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each record with the number of its line, from 1. Blank lines are skipped."""
    for number, line in enumerate(text_pieces(path), 1):
        # Files that were joined end to end each bring their byte-order mark.
        if line := line.removeprefix("\ufeff").rstrip():
            yield number, _parse(line, f"{path}, line {number}")


def _parse(line: str, place: str) -> dict[str, Any]:
    rule = "Each line must hold one whole JSON object."
    try:
        record = _DECODER.decode(line)
        if "\\ud" in line or "\\uD" in line:
            json.dumps(record, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise DataError(f"{place}: not valid JSON ({json_mistake(error)[1]}). {rule}") from None
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise DataError(f"{place}: the escape {half} is only half of a character") from None
    except (RecursionError, ValueError):
        raise DataError(f"{place}: nested too deeply, or a number is too long") from None
    if not isinstance(record, dict):
        raise DataError(f"{place}: not a JSON object, but {line.strip()[:30]!r}. {rule}")
    return record
