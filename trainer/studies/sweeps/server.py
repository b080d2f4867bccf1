"""The sweep's end of the server from which each trial is forked. The other is forking.py.

The caller can't fork them itself: a child hangs in OpenMP or CUDA once its parent has computed.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING

from trainer.errors import LaunchError

if TYPE_CHECKING:
    from trainer.studies.sweeps.order import Order


class Server:
    def __init__(self, connection: Connection) -> None:
        self._connection, self.has_started = connection, False

    def start(self, place: int, order: "Order") -> None:
        self.has_started = True
        with _noticing_its_death():
            self._connection.send((place, order))

    def stop_trials(self) -> None:
        """Each saves a checkpoint, and ends."""
        with _noticing_its_death():
            self._connection.send((None, None))

    def ended(self) -> tuple[int, int, str] | None:
        """The place, exit status and error of a trial, if one ends within a moment."""
        with _noticing_its_death():
            return self._connection.recv() if self._connection.poll(0.05) else None


@contextmanager
def _noticing_its_death() -> Iterator[None]:
    try:
        yield
    except (EOFError, ConnectionError):
        raise LaunchError(
            "the process that starts the trials has died, and they with it. "
            "The same command goes on from their checkpoints."
        ) from None


@contextmanager
def serving(threads: int) -> Iterator[Server]:
    """Returns at once, while the server imports. On leaving, no trial is left running."""
    ours, theirs = Pipe()
    # By file, with -P: `-m` would find a user's trainer.py in the working directory.
    entry = Path(__file__).parents[2] / "cli" / "trial_server.py"
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", entry, str(theirs.fileno()), str(os.getpid())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env={**os.environ, "OMP_NUM_THREADS": str(threads)},  # NumPy reads it only on import.
            start_new_session=True,  # Ctrl-C is for the sweep to pass on.
        )
    server = Server(ours)
    try:
        yield server
    finally:
        ours.close()
        try:
            process.wait(5 if server.has_started else 0)  # It kills its trials, and ends.
        except subprocess.TimeoutExpired:  # It is still importing, or they are slow to die.
            process.kill()
            process.wait()
