"""Starts this host's ranks under torch's elastic agent, and ends as they ended."""

import logging
import os
import pickle
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch.distributed.elastic.agent.server import WorkerSpec
from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
from torch.distributed.elastic.rendezvous.static_tcp_rendezvous import StaticTCPRendezvous

from trainer.distributed.layout import STOP_SIGNALS, Layout
from trainer.distributed.meeting import serve
from trainer.errors import LaunchError, ModmapError, RunStopped

_log = logging.getLogger("modmap")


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
        agent = _Agent(spec, folder)
        with _environment(layout), agent.passing_signals_on():
            failures = agent.run().failures
        return _outcome(folder, failures, layout.rank, agent.is_stopping)


class _Agent(LocalElasticAgent):
    """Restarts only what a restart can cure, and lets the ranks take their time to stop."""

    def __init__(self, spec: WorkerSpec, folder: Path) -> None:
        super().__init__(spec, DefaultLogsSpecs(log_dir=str(folder / "logs")))
        self.folder, self.is_stopping = folder, False

    @contextmanager
    def passing_signals_on(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        handled = (*STOP_SIGNALS, signal.SIGHUP, signal.SIGQUIT) if is_main else ()
        previous = {number: signal.getsignal(number) for number in handled}
        torchs_log = logging.getLogger("torch.distributed.elastic")
        level = torchs_log.level
        torchs_log.setLevel(logging.CRITICAL)
        try:
            yield
        finally:
            torchs_log.setLevel(level)
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _start_workers(self, worker_group: Any) -> Any:
        for stale in self.folder.glob("outcome-*"):
            stale.unlink()
        started = super()._start_workers(worker_group)
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:  # In place of torch's, which kills after 30 seconds.
                signal.signal(number, self._pass_on)
        return started

    def _pass_on(self, number: int, _: Any) -> None:
        self.is_stopping = True
        for process in getattr(self._pcontext, "subprocess_handlers", {}).values():
            process.proc.send_signal(number)

    def _monitor_workers(self, worker_group: Any) -> Any:
        handlers = getattr(self._pcontext, "subprocess_handlers", {}).values()
        if any(handler.proc.poll() for handler in handlers) and not self.is_stopping:
            self._kill_ranks()
        result = super()._monitor_workers(worker_group)
        if result.failures and self._remaining_restarts:
            error = _first_error(self.folder, result.failures, 0)
            if self.is_stopping or getattr(error, "exit_status", 1) != 1:
                self._remaining_restarts = 0
            else:
                _log.warning("Restarting the ranks: %s", error)
        return result

    def _kill_ranks(self) -> None:
        """After a failure the others can't reach a checkpoint, so asking them would only wait."""
        for handler in getattr(self._pcontext, "subprocess_handlers", {}).values():
            if handler.proc.poll() is None:
                (self.folder / f"outcome-killed-{handler.local_rank_id}").touch()
                os.killpg(handler.proc.pid, signal.SIGKILL)


@contextmanager
def _environment(layout: Layout) -> Iterator[None]:
    """What the ranks inherit. The agent sets MASTER_*, so the user's own travel by another name."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    added = {"OMP_NUM_THREADS": str(max(1, (cores or 1) // layout.ranks_per_host))}
    for name in ("MASTER_ADDR", "MASTER_PORT"):
        added[f"MODMAP_{name}"] = os.environ.get(name, "")
    added = {name: value for name, value in added.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


def _outcome(folder: Path, failures: dict[int, Any], first_rank: int, is_stopping: bool) -> Any:
    if not failures:
        return pickle.loads((folder / "outcome-result").read_bytes())
    error = _first_error(folder, failures, first_rank)
    if is_stopping and not list(folder.glob("outcome-error-*")):
        raise RunStopped("Stopped before training began. The same command starts again.")
    raise error


def _first_error(folder: Path, failures: dict[int, Any], first_rank: int) -> BaseException:
    """A rank's death makes the others fail too, so it comes before the errors that they left."""
    for rank, failure in failures.items():
        is_explained = any(
            (folder / f"outcome-{how}-{rank}").exists() for how in ("error", "killed")
        )
        if not is_explained:
            code = failure.exitcode
            how = (
                f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
            )
            return LaunchError(f"rank {first_rank + rank} {how}")
    left: list[tuple[float, ModmapError]]
    left = [pickle.loads(file.read_bytes()) for file in folder.glob("outcome-error-*")]
    return min(left, key=lambda pair: pair[0])[1] if left else LaunchError("a rank failed")
