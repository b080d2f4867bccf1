"""One process's hold on a run folder: taking it, moving an old run out, and letting go."""

import logging
import shutil
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from trainer.errors import RunFolderError
from trainer.store import metric_log, timing
from trainer.store.checkpoint import SHELF
from trainer.store.files import PARTIAL, move_aside
from trainer.store.record import OPTS, RECORD, SPEED, read_record
from trainer.store.shelf import Shelf

_LOCK = ".lock"
#: What a run writes before its first step. The record is last, so that it is removed last:
#: without it, the others would look like a stranger's.
_FROM_SET_UP = (metric_log.NAME, timing.NAME, OPTS, SPEED, RECORD)

_log = logging.getLogger("modmap")


class FolderLock:
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, FileLock(path / _LOCK, timeout=0)

    def acquire(self) -> None:
        """Refuses a folder that holds anything but a run, before anything is written there."""
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            if (self._path / RECORD).exists():
                read_record(self._path)
            elif strangers := self._names():
                raise RunFolderError(
                    f"{self._path} holds files that aren't a run, such as {min(strangers)}. "
                    "Give a new or empty output.folder."
                )
            self._lock.acquire()
        except Timeout:
            raise RunFolderError(f"{self._path} is in use by a run that is going on now") from None
        except OSError as error:
            raise RunFolderError(
                f"can't use {self._path} as a run folder: {error.strerror}"
            ) from None

    def move_run_aside(self) -> None:
        try:
            aside = move_aside(self._path)
        except OSError as error:
            raise RunFolderError(
                f"can't move {self._path} aside: {error.strerror}. Give another output.folder."
            ) from None
        _log.warning("Moved the earlier run to %s", aside)
        self._lock.release()
        self.acquire()

    def release(self) -> None:
        """A run that failed before it logged anything leaves no folder."""
        if not self._lock.is_locked:
            return
        is_ours = (self._path / RECORD).exists() or not self._names()
        if is_ours and not self.has_work():
            for name in (SHELF, PARTIAL):
                shutil.rmtree(self._path / name, ignore_errors=True)
            for name in (*_FROM_SET_UP, _LOCK):
                (self._path / name).unlink(missing_ok=True)
            with suppress(OSError):  # A mount point, or a link to a folder.
                self._path.rmdir()
        self._lock.release()

    def has_work(self) -> bool:
        log = self._path / metric_log.NAME
        has_rows = log.exists() and log.stat().st_size > 0
        others = self._names() - {*_FROM_SET_UP, SHELF}
        return has_rows or not Shelf(self._path).is_empty() or bool(others)

    def _names(self) -> set[str]:
        return {entry.name for entry in self._path.iterdir()} - {_LOCK, PARTIAL}
