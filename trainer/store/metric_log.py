"""metrics.jsonl: one line for each logged step."""

import json
import logging
import os
import shutil
import zlib
from pathlib import Path
from typing import IO, Any

from trainer.store.files import free_name, replacing, reporting_faults, strict_json
from trainer.store.json_lines import parse_rows

NAME = "metrics.jsonl"
#: A mark knows its place by this much of what precedes it, so a resume never reads a whole log.
_TAIL_BYTES = 4096

_log = logging.getLogger("modmap")


class MetricLog:
    def __init__(self, folder: Path, mark: dict[str, Any] | None) -> None:
        """Go on from `mark`, dropping the steps after it, which are about to be done again."""
        self._path = folder / NAME
        #: The last row, and where its line begins.
        self._row: dict[str, Any] = mark["row"] if mark else {}
        self._start: int = mark["start"] if mark else 0
        with reporting_faults("write", self._path):
            self._path.touch()
            with self._path.open("rb") as found:
                if mark and _tail(found, self._start) != mark["tail"]:
                    self._rebuild()
            self._file = self._path.open("r+b", buffering=0)
        self._put()
        self._file.truncate()

    def write(self, row: dict[str, Any]) -> None:
        """A row for the step that was logged last is merged into its line."""
        if row["step"] != self._row.get("step"):
            self._row, self._start = {}, self._file.tell()
        is_rewrite = bool(self._row)
        self._row = {**self._row, **strict_json(row)}
        self._put()
        if is_rewrite:
            self._file.truncate()

    def mark(self) -> dict[str, Any]:
        """Where the log stands, for a checkpoint, which must never be ahead of it on disk."""
        with reporting_faults("write", self._path):
            os.fsync(self._file.fileno())
        return {"start": self._start, "row": self._row, "tail": _tail(self._file, self._start)}

    def close(self) -> None:
        self._file.close()

    def _put(self) -> None:
        line = _line(self._row) if self._row else b""
        self._file.seek(self._start)
        with reporting_faults("write", self._path):
            while line:
                line = line[self._file.write(line) :]

    def _rebuild(self) -> None:
        """The log was cut, edited or saved by another program since the checkpoint."""
        found = free_name(self._path.with_name(f"{NAME}.damaged"))
        shutil.copyfile(self._path, found)
        rows = [row for row in read_metrics(self._path.parent) if row["step"] < self._row["step"]]
        with replacing(self._path) as partial:
            self._start = partial.write_bytes(b"".join(map(_line, rows)))
        _log.warning(
            "%s has changed since the checkpoint. Its readable rows are kept, and a copy is in %s.",
            self._path,
            found.name,
        )


def read_metrics(folder: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """A run's logged rows, less a last line that is still being written."""
    file = Path(folder, NAME)
    with reporting_faults("read", file):
        content = file.read_bytes()
    rows, damaged = parse_rows(content, lambda row: isinstance(row.get("step"), int))
    if damaged:
        _log.warning("Left out of %s: line %d, which is damaged.", file, damaged[0])
    return rows


def _line(row: dict[str, Any]) -> bytes:
    return json.dumps(row).encode() + b"\n"


def _tail(file: IO[bytes], end: int) -> int:
    start = max(0, end - _TAIL_BYTES)
    return zlib.crc32(os.pread(file.fileno(), end - start, start))
