"""The far end of server.py: a process that only imports, and is forked for each trial."""

import gc
import importlib
import os
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import IO, TYPE_CHECKING, NoReturn

from trainer.errors import ModmapError, RunStopped

if TYPE_CHECKING:
    from trainer.studies.sweeps.order import Order

_LONGEST_ERROR = 4000


def serve(
    connection: Connection, sweep: int, imports: Sequence[str], run: Callable[["Order"], None]
) -> int:
    """Only a trial returns, so that it exits as any program does, with its files flushed."""
    # A scheduler signals every process of a job. A trial hears them once it is ready to.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
    _import_once(imports, sweep)
    server = os.getpid()
    order, error_file = _forked(connection, sweep)
    connection.close()
    os.setpgid(0, 0)
    threading.Thread(target=_end_with, args=(server, threading.Event()), daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    status, error = _outcome(run, order)
    print(error, file=sys.stderr, end="\n" if error else "")
    with error_file:
        error_file.write(error[-_LONGEST_ERROR:].encode(errors="replace"))
    return status


def _import_once(modules: Sequence[str], sweep: int) -> None:
    imported = threading.Event()
    watcher = threading.Thread(target=_end_with, args=(sweep, imported), daemon=True)
    watcher.start()
    for name in modules:
        importlib.import_module(name)
    gc.freeze()  # Or each trial's collector would copy all of it.
    imported.set()
    watcher.join()


def _end_with(parent: int, until: threading.Event) -> None:
    while not until.wait(0.05):
        if os.getppid() != parent:
            os.killpg(0, signal.SIGKILL)


def _forked(connection: Connection, sweep: int) -> tuple["Order", IO[bytes]]:
    """Returns in each new trial's process, with its order and the file for its error."""
    trials: dict[int, tuple[int, IO[bytes]]] = {}
    with suppress(EOFError, ConnectionError):
        while os.getppid() == sweep:
            if connection.poll(0.02):
                place, order = connection.recv()
                if order is None:
                    for pid in trials:
                        os.kill(pid, signal.SIGTERM)
                    continue
                error_file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
                if not (pid := os.fork()):
                    return order, error_file
                trials[pid] = place, error_file
            elif trials and (ended := os.waitpid(-1, os.WNOHANG))[0] in trials:
                _kill_group(ended[0])  # Its loader workers would keep its folder locked.
                place, error_file = trials.pop(ended[0])
                with error_file:
                    error_file.seek(0)
                    error = error_file.read().decode()
                connection.send((place, os.waitstatus_to_exitcode(ended[1]), error))
    _end(list(trials))


def _end(trials: list[int]) -> NoReturn:
    for pid in trials:
        os.kill(pid, signal.SIGKILL)
        _kill_group(pid)
    for pid in trials:
        os.waitpid(pid, 0)
    os._exit(0)


def _kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _outcome(run: Callable[["Order"], None], order: "Order") -> tuple[int, str]:
    try:
        run(order)
    except RunStopped as stop:
        return 75, str(stop)
    except ModmapError as error:
        return error.exit_status, str(error)
    except (Exception, SystemExit):
        return 1, traceback.format_exc().rstrip()
    return 0, ""
