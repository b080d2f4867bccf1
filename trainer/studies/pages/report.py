"""report.html, drawn from a run folder alone."""

import base64
import functools
import logging
import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainer.errors import RunFolderError
from trainer.opts.settings import LIST_PATHS, STAGE_PATHS
from trainer.store.record import RECORD, SPEED, read_json
from trainer.studies.logged_run import LoggedRun, by_importance, is_run, scores_in
from trainer.studies.pages.charts import MOST_CHARTS, Line, Point, line_chart
from trainer.studies.pages.findings import findings_section
from trainer.studies.pages.rendering import page_file, render, series_in, write_whole
from trainer.studies.shown_opts import Secrets, flat_opts

NAME = "report.html"
_SAMPLES = "samples.png"
_MOST_HEADLINES = 12

_log = logging.getLogger("modmap")


def draw_report(
    folder: str | os.PathLike[str],
    to: str | os.PathLike[str] | None = None,
    *,
    result: dict[str, Any] | None = None,
) -> Path:
    """Write the page, by default into the run folder, and give its path.

    `result` is for an output stage, whose run hasn't recorded its result yet.
    """
    folder = Path(os.path.expanduser(folder))
    if not is_run(folder):
        raise RunFolderError(
            f"{folder} isn't a run folder: it has no {RECORD}. For a sweep, use modmap compare."
        )
    run = LoggedRun.read(folder)
    if result is not None:
        run = replace(run, status="finished", record=replace(run.record, result=result))
    file = folder / NAME if to is None else page_file(to)
    write_whole(file, render("report.html", **_contents(run)))
    return file


def _contents(run: LoggedRun) -> dict[str, Any]:
    rows, starts, secrets = run.rows(), run.record.starts, Secrets(run.record.opts)
    result, series, opts = (
        run.result,
        series_in(rows, run.best_step),
        secrets.hidden(run.record.opts),
    )
    step = rows[-1]["step"] if rows else 0
    metrics = run.metrics or scores_in({name: points[-1][1] for name, points in series.items()})
    names = sorted(metrics, key=by_importance)
    marks = [(start["step"], "resumed") for start in starts[1:]]
    marks += [] if run.best_step is None else [(run.best_step, "best")]
    curves, speeds = _curves(series), _throughput(run)
    chart = functools.partial(line_chart, last_step=step)
    charts = [chart(title, lines, marks) for title, lines in curves[:MOST_CHARTS]]
    if speeds:
        resumes = [mark for mark in marks if mark[1] == "resumed"]
        charts.append(chart("samples per second", speeds, resumes, from_zero=True))
    return {
        "name": run.folder.resolve().name,
        "run": run,
        "step": step,
        "result": result,
        "headlines": {name: metrics[name] for name in names[:_MOST_HEADLINES]},
        "other_metrics": {name: metrics[name] for name in names[_MOST_HEADLINES:]},
        "pace": _pace(run),
        "charts": charts,
        "undrawn": len(curves[MOST_CHARTS:]),
        "notes": [(row["step"], secrets.hidden(row["note"])) for row in rows if "note" in row],
        "findings": findings_section(run.folder, step) if run.status == "finished" else None,
        "samples": _picture(run.folder / _SAMPLES) if result.get("samples") == _SAMPLES else None,
        "starts": list(zip(starts, run.seconds_by_start, strict=True)),
        "speed": secrets.hidden(_speed_plan(run.folder)),
        **_assembly(opts),
    }


def _curves(series: dict[str, list[Point]]) -> list[tuple[str, list[Line]]]:
    """A chart for each quantity, with a line for each split: the loss first, the rates last."""
    charts: dict[str, list[Line]] = {}
    for name, points in series.items():
        match = re.fullmatch(r"(train|val|test)_(.+)", name)
        split, quantity = match.groups() if match else ("", name)
        charts.setdefault(quantity, []).append(Line.of(split, split or "train", points))
    # A value that was logged once is a headline, and no curve.
    curves = [
        (quantity, lines)
        for quantity, lines in charts.items()
        if quantity == "loss" or any(len(line.points) > 1 for line in lines)
    ]
    return sorted(curves, key=lambda item: (item[0] != "loss", not item[1][0].label))


def _throughput(run: LoggedRun) -> list[Line]:
    """A line for each start, over stretches long enough to even out evaluations."""
    lines, least = [], (run.seconds or 0) / 60
    for place in range(len(run.record.starts)):
        # Each step's first entry, so that the last evaluation doesn't look like a slowdown.
        firsts = {entry["step"]: entry for entry in reversed(run.timing_of(place))}
        entries, points = [firsts[step] for step in sorted(firsts)], list[Point]()
        before = entries[0] if entries else {}
        for entry in entries[1:]:
            seconds, samples = (entry[key] - before[key] for key in ("seconds", "samples"))
            if samples > 0 and seconds > (0 if entry is entries[-1] and not points else least):
                points.append((entry["step"], samples / seconds))
                before = entry
        lines += [Line.of("", "train", points)] if points else []
    return lines


def _pace(run: LoggedRun) -> dict[str, float] | None:
    spans = [own for place in range(len(run.record.starts)) if (own := run.timing_of(place))]
    steps, seconds, samples, waited = (
        sum(own[-1][key] - own[0][key] for own in spans)
        for key in ("step", "seconds", "samples", "waited")
    )
    if seconds <= 0 or steps <= 0:
        return None
    return {"steps": steps / seconds, "samples": samples / seconds, "waited": waited / seconds}


def _assembly(opts: dict[str, Any]) -> dict[str, Any]:
    """The components as (kind, name, options), and the opts that belong to none."""
    rest, components = dict(opts), []
    for kind, (*sections, key) in (STAGE_PATHS | LIST_PATHS).items():
        holder = rest
        for section in sections:
            holder[str(section)] = holder = dict(holder.get(str(section), {}))
        named = holder.pop(str(key), None)
        for each in filter(None, named if isinstance(named, list) else [named]):
            options = {k: v for k, v in each.items() if k != "name"}
            flat = {k.partition(".")[2]: v for k, v in flat_opts({"own": options}).items()}
            flat.pop("", None)
            components.append((kind, each["name"], flat))
    settings = {k: v for k, v in flat_opts(rest).items() if k not in STAGE_PATHS}
    return {"components": components, "settings": settings}


def _speed_plan(folder: Path) -> dict[str, Any]:
    try:
        plan = read_json(folder / SPEED) if (folder / SPEED).exists() else {}
    except RunFolderError as error:
        _log.warning("The report leaves out the speed plan: %s", error)
        return {}
    return {name: entry for name, entry in plan.items() if isinstance(entry, dict)}


def _picture(file: Path) -> str | None:
    with suppress(OSError):
        return base64.b64encode(file.read_bytes()).decode()
    return None
