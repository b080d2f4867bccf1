"""A comparison as columns of text, for people and for spreadsheets."""

import math
from collections import Counter
from typing import Any

from trainer.studies.comparing import Comparison, Setting, Spread
from trainer.studies.csv_text import as_csv
from trainer.studies.figures import duration, figure
from trainer.studies.shown_opts import shown

Columns = dict[str, list[str]]


def opts_columns(comparison: Comparison) -> Columns:
    return {
        key: [shown(s.opts[key]) if key in s.opts else "-" for s in comparison.settings]
        for key in comparison.keys
    }


def result_columns(comparison: Comparison) -> Columns:
    settings = comparison.settings
    means = [(setting.metrics, len(setting.finished)) for setting in settings]
    return {
        "seeds": list(map(_seeds, settings)),
        "time": [duration(s.seconds.mean) if s.seconds else "-" for s in settings],
        **{
            f"{name} (metric)" if name in ("seeds", "time") else name: [
                _spread(own.get(name), seeds) for own, seeds in means
            ]
            for name in comparison.metrics
        },
    }


def comparison_csv(comparison: Comparison) -> str:
    """A row for each setting, and one for each damaged run."""
    settings = [*comparison.settings, *(Setting(runs=[run]) for run in comparison.damaged)]
    columns: dict[str, list[Any]] = {
        key: [_cell(s.opts[key]) if key in s.opts else None for s in settings]
        for key in comparison.keys
    }
    metrics = [setting.metrics for setting in settings]
    spreads = [(name, [own.get(name) for own in metrics]) for name in comparison.metrics]
    for name, column in [*spreads, ("seconds", [s.seconds for s in settings])]:
        for part in ("mean", "std", "count"):
            columns[f"{name}_{part}"] = [each and getattr(each, part) for each in column]
    counts = [Counter(run.status for run in setting.runs) for setting in settings]
    columns["status"] = [", ".join(f"{n} {word}" for word, n in own.items()) for own in counts]
    columns["folders"] = [";".join(str(run.folder) for run in s.runs) for s in settings]
    return as_csv(columns)


def _cell(value: Any) -> Any:
    return value if type(value) in (int, float) else shown(value)


def _seeds(setting: Setting) -> str:
    done, started = len(setting.finished), len(setting.runs)
    return str(done) if done == started else f"{done} of {started}"


def _spread(spread: Spread | None, seeds: int) -> str:
    if spread is None:
        return "-"
    text = figure(spread.mean)
    if spread.std is not None:
        # To the mean's last digit, so that the two can be read against each other.
        places = len(text.partition(".")[2])
        is_plain = "e" not in text and (not spread.std or -places <= math.log10(spread.std) < 7)
        text += f" ± {spread.std:,.{places}f}" if is_plain else f" ± {spread.std:.2g}"
    return text if spread.count == seeds else f"{text} (n={spread.count})"
