"""Meet through a shared file system, with no address or port to choose.

`folder` defaults to `.rendezvous` beside the run folder. Ranks meet only if they have the same
`run_id` and run folder, and whatever a killed job left behind is ignored.
"""

import atexit
import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field
from torch.distributed import FileStore

from trainer import BaseTrainer, LaunchError, Rendezvous


def gen_rendezvous_ctx(
    self: BaseTrainer,
    *,
    folder: Path | None = None,
    run_id: Annotated[str, Field(pattern=r"^[\w.-]+$", coerce_numbers_to_str=True)] = "run",
) -> Rendezvous | None:
    if self.world_size == 1:
        return None
    home = (folder or self.folder.parent / ".rendezvous") / f"{self.folder.name}-{run_id}"
    open_store = _newest_live_store if self.rank else _new_store
    return self.meeting.through(lambda: open_store(home, self.meeting.job))


def _new_store(home: Path, job: str) -> FileStore:
    """Each attempt has a file of its own, which rank 0 marks as live by holding a lock."""
    file = home / f"{job}-{time.time_ns()}.store"
    try:
        home.mkdir(parents=True, exist_ok=True)
        # Never closed: the lock must last as long as the process.
        lock = os.open(file.with_suffix(".lock"), os.O_RDWR | os.O_CREAT, 0o666)
        fcntl.flock(lock, fcntl.LOCK_EX)
        file.touch()
        for dead in (other for other in home.glob("*.store") if not _is_live(other)):
            _remove(dead)
    except OSError as error:
        raise LaunchError(f"can't meet in {home}: {error.strerror}") from None
    atexit.register(_remove, file)
    return _opened(file)


def _newest_live_store(home: Path, job: str) -> FileStore:
    """A dead one is never opened: it may end in half a record, which FileStore reads for ever."""
    if live := [file for file in home.glob(f"{job}-*.store") if _is_live(file)]:
        return _opened(max(live))
    raise FileNotFoundError(
        f"It hasn't come to {home}. Every host needs to see that folder, and to have the same "
        "run_id, run folder and number of ranks."
    )


def _opened(store: Path) -> FileStore:
    name: Any = os.fsencode(store)  # As text, torch would take only a path that is UTF-8.
    return FileStore(name, -1)


def _is_live(store: Path) -> bool:
    try:
        with store.with_suffix(".lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def _remove(store: Path) -> None:
    store.unlink(missing_ok=True)
    store.with_suffix(".lock").unlink(missing_ok=True)
    with suppress(OSError):  # Another attempt's files are there.
        store.parent.rmdir()
