"""The program from which a sweep's trials are forked. It imports, and computes nothing."""

import gc
import importlib
import os
import pickle
import signal
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any, NoReturn

#: Only what any run imports. A library that one trial's stages need could change another's result.
_IMPORTED_ONCE = (
    "module_maps",
    "trainer.assembly.graft",
    "trainer.cli.progress",
    "trainer.cli.rank",
    "jinja2",
)
_LONGEST_ERROR = 4000


def main(connection: Connection, sweep: int) -> int:
    """Only a trial returns, so that it exits as any program does, with its files flushed."""
    # A scheduler signals every process of a job. A trial hears them once it is ready to.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
    _import_once(sweep)
    server = os.getpid()
    order, error_file = _serve(connection, sweep)
    connection.close()
    os.setpgid(0, 0)
    threading.Thread(target=_end_with, args=(server, threading.Event()), daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    status, error = _outcome(order)
    print(error, file=sys.stderr, end="\n" if error else "")
    with error_file:
        error_file.write(error[-_LONGEST_ERROR:].encode(errors="replace"))
    return status


def _import_once(sweep: int) -> None:
    imported = threading.Event()
    watcher = threading.Thread(target=_end_with, args=(sweep, imported), daemon=True)
    watcher.start()
    sys.path.insert(0, str(Path(__file__).parents[2]))
    for name in _IMPORTED_ONCE:
        importlib.import_module(name)
    gc.freeze()  # Or each trial's collector would copy all of it.
    imported.set()
    watcher.join()


def _end_with(parent: int, until: threading.Event) -> None:
    while not until.wait(0.05):
        if os.getppid() != parent:
            os.killpg(0, signal.SIGKILL)


def _serve(connection: Connection, sweep: int) -> tuple[dict[str, Any], IO[bytes]]:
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


def _outcome(order: dict[str, Any]) -> tuple[int, str]:
    from trainer.errors import ModmapError, RunStopped

    try:
        _write_to(order["log"])
        _run(order)
    except RunStopped as stop:
        return 75, str(stop)
    except ModmapError as error:
        return error.exit_status, str(error)
    except (Exception, SystemExit):
        return 1, traceback.format_exc().rstrip()
    return 0, ""


def _write_to(log: Path | None) -> None:
    if log is not None:
        log.parent.mkdir(exist_ok=True)
    with open(log or os.devnull, "ab") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]


def _run(order: dict[str, Any]) -> None:
    import torch

    from trainer.cli.display import show_log
    from trainer.cli.progress import ProgressDisplay
    from trainer.cli.rank import unpack_trainer

    os.environ.update(order["environment"], OMP_NUM_THREADS=str(order["threads"]))
    if torch.get_num_threads() != order["threads"]:
        torch.set_num_threads(order["threads"])
    job = pickle.loads(order["job"])
    sys.path[:], sys.argv[:] = job["path"], job["argv"]
    show_log()
    trainer, arguments = unpack_trainer(job), pickle.loads(job["arguments"])
    _adopt_checksums(trainer, order["source_checksums"], arguments["accept_changed_code"])
    with ProgressDisplay() as progress:
        trainer.run(**arguments, watchers=[progress])


def _adopt_checksums(trainer: Any, sweeps: dict[str, str], accept_changed_code: bool) -> None:
    """Only the sweep's process has the source of what a script or a notebook defines."""
    from trainer.errors import RunFolderError

    own = trainer._experiment.source_checksums
    files = {name: own[name] for name in own if name in sweeps and os.path.isfile(name)}
    edited = [name for name in files if files[name] != sweeps[name]]
    if edited and not accept_changed_code:
        raise RunFolderError(
            f"{edited[0]} was edited after the sweep began, so this trial would run other code "
            "than those before it. Undo the edit, or give --accept-changed-code."
        )
    trainer._experiment = replace(trainer._experiment, source_checksums=sweeps | files)


if __name__ == "__main__":
    sys.exit(main(Connection(int(sys.argv[1])), int(sys.argv[2])))
