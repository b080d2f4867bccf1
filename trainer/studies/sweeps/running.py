"""Keeps every place busy with a trial, until all have ended or a signal stops the sweep."""

import logging
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import torch

from trainer.distributed.stop_signals import STOP_SIGNALS
from trainer.engine.signals import StopSignal
from trainer.errors import RunFolderError, RunStopped
from trainer.store.record import read_result
from trainer.studies.sweeps.folder import SweepFolder, Trial
from trainer.studies.sweeps.order import Order
from trainer.studies.sweeps.places import Places
from trainer.studies.sweeps.preparing import Prepared
from trainer.studies.sweeps.server import Server

_log = logging.getLogger("modmap")


class Runner:
    def __init__(
        self, server: Server, prepared: list[Prepared], jobs: int | None, say: Callable[[str], None]
    ) -> None:
        self._server, self._prepared, self._say = server, prepared, say
        needs = [each.needs for each in prepared]
        self._places = Places.for_trials(needs, jobs, torch.cuda.device_count())
        self._signal = StopSignal()
        self._first_with_error: dict[str, str] = {}

    def run(self, folder: SweepFolder) -> None:
        trials = [each.trial for each in self._prepared]
        finished = [each for each in self._prepared if each.trial.status == "finished"]
        waiting = [each for each in self._prepared if each.trial.status != "finished"]
        for each in waiting:
            # One that has begun keeps its threads if it can, and so its rounding.
            if not each.trial.threads or each.trial.threads > self._places.cores:
                each.trial.threads = self._places.threads(each.needs)
        self._say(self._outline(waiting, folder))
        with self._signal.listening():
            self._check_data(finished)
            folder.note(trials)
            endings = self._endings(waiting)
            for count, (trial, status, error) in enumerate(endings, len(finished) + 1):
                self._conclude(trial, status, error)
                folder.note([trial])
                self._tell(trial, f"[{count}/{len(trials)}]")
        if self._signal.number and any(each.status in ("waiting", "stopped") for each in trials):
            done = sum(each.status == "finished" for each in trials)
            raise RunStopped(
                f"Stopped by {signal.Signals(self._signal.number).name} with {done} of "
                f"{len(trials)} trials finished. The same command goes on from here."
            )

    def _outline(self, waiting: list[Prepared], folder: SweepFolder) -> str:
        total = len(self._prepared)
        outline = f"Sweeping {total} trial{'s' * (total > 1)} into {folder.path}"
        if len(waiting) < total:
            outline += f", {total - len(waiting)} finished already"
        if not waiting:
            return outline
        threads = " or ".join(map(str, sorted({each.trial.threads or 1 for each in waiting})))
        whose = "a rank" if any(each.needs.ranks > 1 for each in waiting) else "each"
        gpus = f" on {len(self._places.gpus)} GPU(s)" if self._places.width else ""
        return (
            f"{outline}\n{self._places.count} at a time{gpus}, "
            f"with {threads} thread{'s' * (threads != '1')} {whose}"
        )

    def _check_data(self, finished: list[Prepared]) -> None:
        """A finished run that is started again only checks its data. One for each input will do."""
        for _, status, error in self._endings([*{t.input_opts: t for t in finished}.values()]):
            if status and not self._signal.number:
                raise RunFolderError(error or _cause(status))

    def _endings(self, prepared: Sequence[Prepared]) -> Iterator[tuple[Trial, int, str]]:
        waiting, running, is_stopping = deque(prepared), dict[int, Trial](), False
        while True:
            if self._signal.number and not is_stopping:
                is_stopping = True
                waiting.clear()
                self._server.stop_trials()
            if waiting and len(running) < self._places.count:
                place = min(set(range(self._places.count)) - set(running))
                running[place] = self._start(waiting.popleft(), place)
            elif not running:
                return
            elif ended := self._server.ended():
                yield running.pop(ended[0]), ended[1], ended[2]

    def _start(self, prepared: Prepared, place: int) -> Trial:
        trial = prepared.trial
        order = Order(
            prepared.job,
            prepared.source_checksums,
            threads=trial.threads or 1,
            environment=self._places.environment(place, prepared.needs),
            log=None if trial.status == "finished" else trial.log,
        )
        self._server.start(place, order)
        return trial

    def _conclude(self, trial: Trial, status: int, error: str) -> None:
        trial.result = None if status else read_result(trial.folder)
        if trial.result is not None:
            trial.status = "finished"
        elif self._signal.number and (status == 75 or -status in STOP_SIGNALS):
            trial.status = "stopped"
        else:
            trial.status, trial.error = "failed", error or _cause(status)

    def _tell(self, trial: Trial, count: str) -> None:
        self._say(f"{count} {trial.status} {trial.name}")
        if trial.error is not None:
            first = self._first_with_error.setdefault(trial.error, trial.name)
            reason = f": {trial.error}" if first == trial.name else f" as {first} did."
            _log.warning("%s failed%s", trial.name, reason)


def _cause(status: int) -> str:
    if status >= 0:
        return f"its process exited with {status} before the run was finished"
    hint = ", as happens when memory runs out: try fewer jobs" if -status == signal.SIGKILL else ""
    return f"its process was killed by signal {-status} ({signal.strsignal(-status)}){hint}"
