"""What a run folder says of its run, read without torch, the user's code or the folder's lock."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainer.errors import RunFolderError
from trainer.store import metric_log
from trainer.store.record import OPTS, RECORD, RESULT, Record, read_record
from trainer.store.timing import read_timing
from trainer.studies.shown_opts import Secrets
from trainer.studies.sweeps.folder import failed_trials

_RATE = re.compile(r"(.*[_/])?lr([_/].*)?")
_MOVED_ASIDE = re.compile(r".+\.old(-\d+)?")


@dataclass
class LoggedRun:
    folder: Path
    #: finished, failed, stopped, unfinished (going on, or killed) or damaged.
    status: str
    #: Why it failed, or what is damaged.
    problem: str = ""
    record: Record = field(default_factory=Record)
    timing: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> "LoggedRun":
        if not is_run(folder):
            return cls(folder, "failed", "It left no run. Its error is in the sweep's sweep.json.")
        # First, since a run that finishes meanwhile writes its record before this file.
        is_finished = os.path.exists(folder / RESULT)
        try:
            record = read_record(folder)
        except RunFolderError as error:
            return cls(folder, "damaged", str(error))
        run = cls(folder, "finished", record=record, timing=read_timing(folder))
        if not is_finished or record.result is None:
            record.result = None  # That of a shorter run, which is being made longer.
            last = (run.timing_of(len(record.starts) - 1) or [{}])[-1]
            ended = last.get("ended")
            run.status = ended if ended in ("failed", "stopped") else "unfinished"
            run.problem = Secrets(record.opts).hidden(str(last.get("error", "")))
        return run

    def timing_of(self, start: int) -> list[dict[str, Any]]:
        return self._timing_by_start[start]

    @functools.cached_property
    def _timing_by_start(self) -> defaultdict[int, list[dict[str, Any]]]:
        entries = defaultdict(list)
        for entry in self.timing:
            entries[entry["start"]].append(entry)
        return entries

    @property
    def seconds_by_start(self) -> list[float | None]:
        return [
            start.get("seconds") or (self.timing_of(place) or [{}])[-1].get("seconds")
            for place, start in enumerate(self.record.starts)
        ]

    @property
    def seconds(self) -> float | None:
        """Over all its starts. None if one of them left no time."""
        each = self.seconds_by_start
        return sum(filter(None, each)) if each and None not in each else None

    @property
    def result(self) -> dict[str, Any]:
        """Empty unless it is finished, with a result that is a dict."""
        return self.record.result if isinstance(self.record.result, dict) else {}

    @property
    def best_step(self) -> int | None:
        return step if isinstance(step := self.result.get("best_step"), int) else None

    @property
    def metrics(self) -> dict[str, float]:
        """The final ones; none unless it is finished."""
        own = self.result.get("metrics")
        return scores_in(own if isinstance(own, dict) else self.result)

    def rows(self) -> list[dict[str, Any]]:
        has_log = (self.folder / metric_log.NAME).exists()
        return metric_log.read_metrics(self.folder) if has_log else []


def is_number(value: Any) -> bool:
    return type(value) in (int, float) and -1e300 < value < 1e300  # And so no NaN.


def scores_in(values: dict[str, Any]) -> dict[str, float]:
    """The numbers, less counters and learning rates."""
    return {
        name: value
        for name, value in values.items()
        if is_number(value) and name not in ("step", "epoch") and not _RATE.fullmatch(name)
    }


def by_importance(name: str) -> tuple[int, bool]:
    """A sort key: test, val, train, then the rest, with each split's loss last."""
    split, splits = name.partition("_")[0], ("test", "val", "train")
    return splits.index(split) if split in splits else 3, name.endswith("loss")


def is_run(folder: Path) -> bool:
    def has(*names: str) -> bool:
        return all(os.path.exists(folder / name) for name in names)

    return has(RECORD) or has(OPTS, metric_log.NAME)


def runs_under(folder: Path) -> Iterator[Path]:
    """At any depth, but for hidden folders and those that --fresh moved aside.

    A sweep's trial that failed before it logged a step counts too, though it left no folder.
    """
    seen = set()
    for parent, children, _ in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        is_new, is_found = real not in seen, is_run(Path(parent))
        seen.add(real)
        if is_new and is_found:
            yield Path(parent)
        elif is_new:
            yield from (each for each in failed_trials(Path(parent)) if not is_run(each))
        kept = (c for c in children if not c.startswith(".") and not _MOVED_ASIDE.fullmatch(c))
        children[:] = sorted(kept) if is_new and not is_found else []
