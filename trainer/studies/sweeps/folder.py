"""A sweep's folder: its lock, and sweep.json, which says what became of each trial."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout

from trainer.errors import RunFolderError
from trainer.store.files import PARTIAL, move_aside, strict_json, write_json
from trainer.store.record import RECORD, read_json

_FORMAT, _NAME, _LOCK = 1, "sweep.json", ".lock"

_log = logging.getLogger("modmap")


@dataclass
class Trial:
    """One run of a sweep."""

    folder: Path
    #: Its value of each key of the grid, and its seed.
    values: dict[str, Any]
    status: Literal["waiting", "finished", "failed", "stopped"] = "waiting"
    result: Any = None
    error: str | None = None
    #: Of each of its ranks.
    threads: int | None = None

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def log(self) -> Path:
        """What it printed. Outside its folder, which a run that fails early doesn't leave."""
        return self.folder.parent / "logs" / f"{self.name}.log"


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, FileLock(path / _LOCK, timeout=0)
        self._trials: dict[str, Any] = {}

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """A sweep that is refused leaves no folder."""
        missing = [each for each in (self.path, *self.path.parents) if not each.exists()]
        self._acquire()
        try:
            yield
        finally:
            if not (self.path / _NAME).exists():
                with suppress(OSError):
                    (self.path / _LOCK).unlink()
                    for folder in missing:
                        folder.rmdir()
            self._lock.release()

    def move_aside(self) -> None:
        if not (self.path / _NAME).exists():
            return
        try:
            aside = move_aside(self.path)
        except OSError as error:
            raise RunFolderError(f"can't move {self.path} aside: {error.strerror}") from None
        _log.warning("Moved the earlier sweep to %s", aside)
        self._lock.release()
        self._acquire()

    def note(self, trials: Iterable[Trial]) -> None:
        """Trials of an earlier grid stay in the file, as they do in the folder."""
        for trial in trials:
            kept = ("values", "status", "error", "threads")
            self._trials[trial.name] = strict_json({key: getattr(trial, key) for key in kept})
        write_json(self.path / _NAME, {"format": _FORMAT, "trials": self._trials})

    def _acquire(self) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            names = {entry.name for entry in self.path.iterdir()} - {_LOCK, PARTIAL}
            if names and _NAME not in names:
                what = "a single run" if RECORD in names else f"other files, such as {min(names)}"
                raise RunFolderError(
                    f"{self.path} holds no sweep but {what}. Give a new or empty output.folder."
                )
            _read(self.path)  # Before the lock, which would leave a file in a stranger's folder.
            self._lock.acquire()
            self._trials = _read(self.path)
        except Timeout:
            raise RunFolderError(f"{self.path} is in use by a sweep that is going on now") from None
        except OSError as error:
            raise RunFolderError(f"can't use {self.path} for a sweep: {error.strerror}") from None


def failed_trials(folder: Path) -> list[Path]:
    """None, of a folder that holds no sweep."""
    try:
        trials = _read(folder)
    except RunFolderError:
        return []
    own = {name: each for name, each in trials.items() if isinstance(each, dict)}
    return [folder / name for name, each in own.items() if each.get("status") == "failed"]


def _read(folder: Path) -> dict[str, Any]:
    if not os.path.exists(file := folder / _NAME):
        return {}
    content = read_json(file)
    if content.get("format") != _FORMAT or not isinstance(content.get("trials"), dict):
        raise RunFolderError(
            f"{file} isn't the record of a sweep that this modmap can read. "
            "Give a new or empty output.folder."
        )
    return content["trials"]
