"""The one place where a user's file becomes text, and where its faults get their lines."""

import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from trainer.errors import DataError

#: A NUL, or what stands in for a byte that couldn't be decoded.
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


def read_text(path: Path, **how: Any) -> str:
    """All of the file, as `text_pieces` reads it."""
    return "".join(text_pieces(path, 1 << 24, **how))


def text_pieces(
    path: Path,
    size: int | None = None,
    *,
    name: str | None = None,
    encoding: str = "UTF-8",
    cure: str = "Save the file as UTF-8.",
    opener: Callable[[Path], Any] = lambda path: path.open("rb"),
) -> Iterator[str]:
    """Its lines, or else `size` characters at a time, with no byte-order mark and lines ended by
    "\\n". What isn't text raises a DataError with its line, and the file's `name` or path."""
    name, line = name or str(path), 1
    try:
        # Bad bytes are let through so that they can be refused with their line.
        with opener(path) as raw, io.TextIOWrapper(raw, encoding, "surrogateescape") as file:
            pieces = file if size is None else iter(lambda: file.read(size), "")
            for number, piece in enumerate(pieces):
                if ("\0" in piece or not piece.isascii()) and (bad := _NOT_TEXT.search(piece)):
                    line += piece.count("\n", 0, bad.start())
                    why = ", since it holds NUL bytes" if bad[0] == "\0" else ""
                    raise DataError(f"{name}, line {line}: not {encoding} text{why}. {cure}")
                line += piece.count("\n")
                yield piece if number else piece.removeprefix("\ufeff")
    except UnicodeError:  # An encoding of several bytes a character can't let them all through.
        raise DataError(f"{name}: not {encoding} text. {cure}") from None
    except OSError as error:
        raise DataError(f"can't read {name}: {error.strerror or error}") from None


def json_mistake(error: json.JSONDecodeError) -> tuple[int, str]:
    """Its line and its cause. json's own words don't name the two commonest."""
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if after.startswith(("//", "/*", "#")):
        return error.lineno, "JSON has no comments"
    if "trailing comma" in error.msg:  # From Python 3.13.
        return error.lineno, "JSON allows no trailing comma"
    if (before.endswith(",") and after.startswith(("}", "]"))) or after.strip() == ",":
        line = error.lineno if after.startswith(",") else before.count("\n") + 1
        return line, "JSON allows no trailing comma"
    return error.lineno, f"{error.msg.removesuffix(' at')} at column {error.colno}"
