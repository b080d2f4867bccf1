"""Fills a template, with everything escaped, and writes the page."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from trainer.errors import RunFolderError
from trainer.studies.figures import duration, figure
from trainer.studies.logged_run import is_number
from trainer.studies.pages.charts import Point
from trainer.studies.shown_opts import shown


def series_in(rows: list[dict[str, Any]]) -> dict[str, list[Point]]:
    """Each logged number by step."""
    series = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            if name not in ("step", "epoch") and is_number(value):
                series[name].append((row["step"], value))
    return dict(series)


def render(template: str, **values: Any) -> str:
    import jinja2  # Here, so that a run doesn't wait for it before its first step.

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters.update(figure=figure, duration=duration, shown=shown)
    return templates.get_template(template).render(values)


def write_page(file: Path, page: str) -> None:
    if file.suffix.lower() not in (".html", ".htm"):  # A slip mustn't overwrite a run's own file.
        raise RunFolderError(f"the page's name must end in .html: {file}")
    write_whole(file, page)


def write_whole(file: Path, text: str) -> None:
    """Not by the store's `replacing`, which clears a folder that a live run may be writing in."""
    partial = file.parent / f".{file.name}.{os.getpid()}"
    try:
        partial.write_text(text, encoding="utf-8", errors="replace")
        partial.replace(file)
    except OSError as error:
        with suppress(OSError):
            partial.unlink()
        raise RunFolderError(f"can't write {file}: {error.strerror}") from None
