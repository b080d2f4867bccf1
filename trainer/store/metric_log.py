"""metrics.jsonl: one line for each logged step."""

import json
import os
from pathlib import Path
from typing import Any

from trainer.errors import CheckpointError
from trainer.store.files import strict_json

NAME = "metrics.jsonl"


class MetricLog:
    def __init__(self, folder: Path, mark: dict[str, Any] | None) -> None:
        """Go on from `mark`, dropping the steps after it, which are about to be done again."""
        self._path = folder / NAME
        self._path.touch()
        self._file = self._path.open("r+b", buffering=0)
        size = self._path.stat().st_size
        #: The last row, and where its line begins.
        self._row: dict[str, Any] = mark["row"] if mark else {}
        self._start: int = min(mark["start"], size) if mark else 0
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
        os.fsync(self._file.fileno())
        return {"start": self._start, "row": self._row}

    def close(self) -> None:
        self._file.close()

    def _put(self) -> None:
        line = json.dumps(self._row).encode() + b"\n" if self._row else b""
        self._file.seek(self._start)
        try:
            while line:
                line = line[self._file.write(line) :]
        except OSError as error:
            raise CheckpointError(f"can't write {self._path}: {error.strerror}") from None


def read_metrics(folder: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """A run's logged rows, less a last line that is still being written."""
    lines = Path(folder, NAME).read_bytes().split(b"\n")[:-1]
    rows: list[dict[str, Any]] = json.loads(b"[" + b",".join(lines) + b"]")
    return rows
