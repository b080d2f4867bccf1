"""Sets runs side by side: the opts that differ, and each metric over the seeds."""

import json
import math
import os
import re
import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from trainer.errors import RunFolderError
from trainer.store.files import digest, strict_json
from trainer.studies.logged_run import LoggedRun, by_importance, is_number, runs_under
from trainer.studies.shown_opts import HIDDEN, Secrets, flat_opts, shown

Folder = str | os.PathLike[str]

_IGNORED = ("seed", "output.folder", "import_paths")
_SEED_NAME = re.compile(r"(?i)seed|random_state")


@dataclass(frozen=True)
class Spread:
    mean: float
    #: The sample standard deviation, which one value hasn't.
    std: float | None
    count: int

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        std = statistics.stdev(values) if len(values) > 1 else None
        return cls(statistics.fmean(values), std, len(values))


@dataclass
class Setting:
    """The runs that differ only in their seeds."""

    #: Its values of the comparison's `keys`, less those that it doesn't have.
    opts: dict[str, Any] = field(default_factory=dict)
    runs: list[LoggedRun] = field(default_factory=list, repr=False)

    @property
    def finished(self) -> list[LoggedRun]:
        return [run for run in self.runs if run.status == "finished"]

    @property
    def metrics(self) -> dict[str, Spread]:
        each = [run.metrics for run in self.finished]
        names = dict.fromkeys(name for own in each for name in own)
        return {name: Spread.of([own[name] for own in each if name in own]) for name in names}

    @property
    def seconds(self) -> Spread | None:
        known = [seconds for run in self.finished if (seconds := run.seconds) is not None]
        return Spread.of(known) if known else None


@dataclass
class Comparison:
    #: The opts that differ, and the metrics that some finished run has.
    keys: list[str]
    metrics: list[str]
    settings: list[Setting]
    #: Runs whose opts can't be read, and trials that left none. They belong to no setting.
    damaged: list[LoggedRun]

    @property
    def left_out(self) -> list[LoggedRun]:
        """The runs that no mean includes."""
        runs = (run for setting in self.settings for run in setting.runs)
        return [run for run in runs if run.status != "finished"] + self.damaged

    def as_dict(self) -> dict[str, Any]:
        settings = [
            {
                "opts": each.opts,
                "metrics": {name: asdict(spread) for name, spread in each.metrics.items()},
                "seconds": each.seconds and asdict(each.seconds),
                "runs": list(map(_described, each.runs)),
            }
            for each in self.settings
        ]
        damaged = list(map(_described, self.damaged))
        whole = {"keys": self.keys, "metrics": self.metrics, "settings": settings}
        return strict_json({**whole, "damaged": damaged})


def compare_runs(folders: Folder | Iterable[Folder]) -> Comparison:
    """Each folder is a run, a sweep, or any folder with runs below it."""
    runs = [LoggedRun.read(folder) for folder in _run_folders(folders)]
    readable = [run for run in runs if run.record.opts]
    ignored = _keys_of_no_setting(readable)
    settings = _grouped(readable, ignored)
    keys = _label(settings, ignored)
    settings.sort(key=lambda setting: [_order(setting.opts.get(key)) for key in keys])
    names = dict.fromkeys(name for setting in settings for name in setting.metrics)
    damaged = [run for run in runs if not run.record.opts]
    return Comparison(keys, sorted(names, key=by_importance), settings, damaged)


def _run_folders(folders: Folder | Iterable[Folder]) -> list[Path]:
    found: dict[Path, Path] = {}
    for name in [folders] if isinstance(folders, str | os.PathLike) else folders:
        folder = Path(os.path.expanduser(name))
        if not (own := list(runs_under(folder))):
            raise RunFolderError(
                f"{folder} holds no run" if os.path.isdir(folder) else f"{folder} isn't a folder"
            )
        for run in own:
            found.setdefault(run.resolve(), run)
    return list(found.values())


def _keys_of_no_setting(runs: list[LoggedRun]) -> set[str]:
    own = [(run, *item) for run in runs for item in flat_opts(run.record.opts).items()]
    deciding = {key for run, key, value in own if not _is_of_the_run(run, key, value)}
    return {key for _, key, _ in own} - deciding


def _is_of_the_run(run: LoggedRun, key: str, value: Any) -> bool:
    """As `${seed}`, `${output.folder}` and a logger's run name are, which differ between seeds."""
    watchers = tuple(f"callbacks.{name}." for name in run.record.watching_callbacks)
    if key in _IGNORED or key.startswith(watchers):
        return True
    if isinstance(value, str):
        return Path(value).is_relative_to(run.record.opts["output"]["folder"])
    return value == _seed(run) and bool(_SEED_NAME.search(key))


def _deciding(opts: dict[str, Any], ignored: set[str]) -> dict[str, Any]:
    return {key: value for key, value in flat_opts(opts).items() if key not in ignored}


def _code(run: LoggedRun) -> str:
    return digest(sorted(run.record.source_checksums.values()))[:7]


def _grouped(runs: list[LoggedRun], ignored: set[str]) -> list[Setting]:
    alike: dict[tuple[str, str], list[Setting]] = {}
    for run in runs:
        own = alike.setdefault((_text(_deciding(run.record.opts, ignored)), _code(run)), [])
        # A seed that is run twice is no second sample, and would shrink the deviation.
        free = (s for s in own if all(_seed(other) != _seed(run) for other in s.runs))
        if (setting := next(free, None)) is None:
            own.append(setting := Setting())
        setting.runs.append(run)
    return [setting for own in alike.values() for setting in own]


def _label(settings: list[Setting], ignored: set[str]) -> list[str]:
    """Give each setting the opts that tell it from the others, and return their keys."""
    firsts = [setting.runs[0] for setting in settings]
    real = [_deciding(run.record.opts, ignored) for run in firsts]
    safe = [_deciding(Secrets(run.record.opts).hidden(run.record.opts), ignored) for run in firsts]
    keys = [key for key in dict.fromkeys(k for own in real for k in own) if _differs(key, real)]
    stems = list(dict.fromkeys(key.partition(".")[0] for own in real for key in own))
    keys.sort(key=lambda key: stems.index(key.partition(".")[0]))
    for setting, own, hidden in zip(settings, real, safe, strict=True):
        setting.opts = {key: hidden.get(key, HIDDEN) for key in keys if key in own}
    versions = {item for run in firsts for item in run.record.source_checksums.items()}
    is_edited = len(versions) > len(dict(versions))
    for key, describe in (("code", _code), ("folder", lambda run: str(run.folder))):
        values = list(map(describe, firsts))
        labels = [_text(setting.opts) for setting in settings]
        tells_apart = len(set(zip(labels, values, strict=True))) > len(set(labels))
        if tells_apart or (key == "code" and is_edited):
            keys.append(key)
            for setting, value in zip(settings, values, strict=True):
                setting.opts[key] = value
    return keys


def _differs(key: str, flats: list[dict[str, Any]]) -> bool:
    """An option that only sgd has is no difference between sgd and adamw: their names are."""
    having = [own for own in flats if key in own]
    if len({_text(own[key]) for own in having}) > 1:
        return True
    owners = [key[:place] for place, character in enumerate(key) if character == "."]

    def named(own: dict[str, Any]) -> str:
        return _text([own.get(owner) for owner in owners])

    return not set(map(named, having)).isdisjoint(named(own) for own in flats if key not in own)


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


def _order(value: Any) -> tuple[float, str]:
    return (value, "") if is_number(value) else (-math.inf, shown(value) * bool(value))


def _seed(run: LoggedRun) -> int | None:
    return run.record.opts.get("seed")


def _described(run: LoggedRun) -> dict[str, Any]:
    return {
        "folder": str(run.folder),
        "seed": _seed(run),
        "status": run.status,
        "problem": run.problem or None,
        "seconds": run.seconds,
        "metrics": run.metrics,
    }
