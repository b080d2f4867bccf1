"""Starts this host's ranks under torch's elastic agent, and ends as they ended."""

import logging
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from torch.distributed.elastic.agent.server import WorkerSpec
from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
from torch.distributed.elastic.rendezvous.static_tcp_rendezvous import StaticTCPRendezvous

from trainer.distributed.layout import Layout
from trainer.distributed.stop_signals import STOP_SIGNALS, stop_signals_handled_by
from trainer.distributed.tcp_store import serve
from trainer.errors import LaunchError, ModmapError, RunStopped, TrainingError
from trainer.quiet import quiet_log

_log = logging.getLogger("modmap")

#: For the other ranks to notice that one has gone, and tidy the run folder and the terminal.
_GRACE_SECONDS = 2


def launch(job: bytes, layout: Layout, max_restarts: int) -> Any:
    """Run `job` on each rank, and give the result that the first of them left."""
    with tempfile.TemporaryDirectory(prefix="modmap-") as name:
        folder = Path(name)
        (folder / "job").write_bytes(job)
        store = serve("127.0.0.1", 0)
        handler = StaticTCPRendezvous("127.0.0.1", store.port, 0, 1, folder.name, timeout=60)
        handler._store = store  # The one that it would make listens on every interface.
        # By file, with -P: `-m` would find a user's trainer.py in the working directory.
        entry = Path(__file__).parents[1] / "cli" / "rank.py"
        spec = WorkerSpec(
            role="rank",
            local_world_size=layout.ranks_per_host,
            rdzv_handler=handler,
            entrypoint=sys.executable,
            args=(
                "-P",
                str(entry),
                name,
                str(os.getpid()),
                str(layout.rank),
                str(layout.world_size),
            ),
            max_restarts=max_restarts,
            monitor_interval=0.05,
        )
        agent = _Agent(spec, folder, layout.rank)
        # It would report every rank's end, where only the first error is of use.
        silence = quiet_log("torch.distributed.elastic", logging.CRITICAL)
        with _environment(layout), silence, stop_signals_handled_by(agent.pass_on):
            failures = agent.run().failures
        # A rank may yet be killed while it exits, but by then the run is finished.
        if (result := folder / "outcome-result").exists():
            return pickle.loads(result.read_bytes())
        raise _first_error(folder, failures, layout.rank)


class _Agent(LocalElasticAgent):
    """Restarts only what a restart can cure, and lets the ranks take their time to stop."""

    def __init__(self, spec: WorkerSpec, folder: Path, first_rank: int) -> None:
        super().__init__(spec, DefaultLogsSpecs(log_dir=str(folder / "logs")))
        self._folder, self._first_rank, self._stop_signal = folder, first_rank, 0
        self._is_interrupted_twice = False

    def _start_workers(self, worker_group: Any) -> Any:
        for stale in self._folder.glob("outcome-*"):
            stale.unlink()
        started = super()._start_workers(worker_group)
        if self._stop_signal:  # It came when there were no ranks to pass it to.
            self._send_stop_signal()
        return started

    def pass_on(self, number: int, _: Any) -> None:
        self._is_interrupted_twice |= number == self._stop_signal == signal.SIGINT
        self._stop_signal = number
        self._send_stop_signal()

    def _send_stop_signal(self) -> None:
        for process in self._processes().values():
            process.send_signal(self._stop_signal)

    def _monitor_workers(self, worker_group: Any) -> Any:
        if self._is_interrupted_twice:  # A rank that waits in a collective hears no signal.
            self._kill_ranks()
            raise KeyboardInterrupt
        if any(process.poll() for process in self._processes().values()):
            self._kill_ranks()
        result = super()._monitor_workers(worker_group)
        if result.failures:
            self._kill_ranks()
        if result.failures and self._remaining_restarts:
            error = _first_error(self._folder, result.failures, self._first_rank)
            would_recur = isinstance(error, TrainingError) or error.exit_status == 2
            if self._stop_signal or would_recur or isinstance(error, RunStopped):
                self._remaining_restarts = 0
            else:
                _log.warning("Restarting the ranks: %s", error)
        return result

    def _kill_ranks(self) -> None:
        """After a failure the others can't reach a checkpoint, so asking them would only wait.

        The loader workers of a dead rank go too: they would keep the run folder locked.
        """
        processes, deadline = self._processes(), time.monotonic() + _GRACE_SECONDS
        for process in processes.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(deadline - time.monotonic())
        # All are marked first, since the death of one makes the next fail.
        for rank in [rank for rank, process in processes.items() if process.poll() is None]:
            (self._folder / f"outcome-killed-{rank}").touch()
        for process in processes.values():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def _processes(self) -> dict[int, subprocess.Popen[bytes]]:
        handlers = getattr(self._pcontext, "subprocess_handlers", {})
        return {rank: handler.proc for rank, handler in handlers.items()}


@contextmanager
def _environment(layout: Layout) -> Iterator[None]:
    """What the ranks inherit. The agent sets MASTER_*, so the user's own travel by another name."""
    added = {"OMP_NUM_THREADS": str(max(1, layout.cores))}
    # torch's own handlers would kill the ranks 30 seconds after a signal, and would undo nohup.
    added["TORCHELASTIC_SIGNALS_TO_HANDLE"] = "none"
    for name in ("MASTER_ADDR", "MASTER_PORT"):
        added[f"MODMAP_{name}"] = os.environ.get(name, "")
    added = {name: value for name, value in added.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def _first_error(
    folder: Path, failures: dict[int, Any], first_rank: int
) -> ModmapError | RunStopped:
    """A rank's death makes the others fail too, so it comes before the errors that they left."""
    left: list[tuple[float, ModmapError | RunStopped]]
    left = [pickle.loads(file.read_bytes()) for file in folder.glob("outcome-error-*")]
    for _, error in left:
        if error.exit_status == 75:  # Its checkpoint is whole, whatever befell the others since.
            return error
    for rank, failure in failures.items():
        if any((folder / f"outcome-{how}-{rank}").exists() for how in ("error", "killed")):
            continue
        if failure.exitcode > 0:
            return LaunchError(f"rank {first_rank + rank} exited with {failure.exitcode}")
        name = failure.signal_name()
        if -failure.exitcode in STOP_SIGNALS:  # A rank that is training would have caught it.
            return RunStopped(f"Stopped by {name} outside training. The same command goes on.")
        return LaunchError(f"rank {first_rank + rank} was killed by {name}")
    return min(left, key=lambda pair: pair[0])[1] if left else LaunchError("a rank failed")
