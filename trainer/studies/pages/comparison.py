"""A comparison as a page, with the runs' curves overlaid."""

import os

from trainer.studies.comparing import Comparison
from trainer.studies.comparison_tables import opts_columns, result_columns
from trainer.studies.logged_run import by_importance
from trainer.studies.pages.charts import MOST_CHARTS, Line, line_chart
from trainer.studies.pages.rendering import page_file, render, series_in, write_whole

#: As many as page.html has. Further settings have them again, dashed.
_COLOURS = 10
#: Fewer than in a report, since there is a line for each run.
_STRETCHES = 120


def draw_comparison(comparison: Comparison, to: str | os.PathLike[str]) -> None:
    file = page_file(to)
    styles = [
        f"c{n % _COLOURS} {'dashed' * (n // _COLOURS % 2)}" for n in range(len(comparison.settings))
    ]
    lines: dict[str, list[Line]] = {}
    for number, (setting, style) in enumerate(zip(comparison.settings, styles, strict=True), 1):
        for run in setting.runs:
            label = f"{number}: {run.folder.name}, {run.status}"
            is_finished, is_sound = run.status == "finished", run.status != "failed"
            own = f"{style} n{number} {'' if is_finished else 'dotted'}"
            for name, points in series_in(run.rows(), run.best_step).items():
                lines.setdefault(name, []).append(Line.of(label, own, points, is_sound, _STRETCHES))
    names = sorted(lines, key=by_importance)
    last = max((line.last_x for own in lines.values() for line in own), default=1)
    page = render(
        "comparison.html",
        comparison=comparison,
        styles=styles,
        opts=opts_columns(comparison),
        results=result_columns(comparison),
        charts=[line_chart(name, lines[name], last_step=last) for name in names[:MOST_CHARTS]],
        undrawn=len(names[MOST_CHARTS:]),
    )
    write_whole(file, page)
