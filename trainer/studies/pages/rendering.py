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

#: page.html has it near its start.
_MARK, _HEAD_BYTES = b'<meta name="generator" content="modmap">', 1024


def series_in(rows: list[dict[str, Any]], best_step: int | None) -> dict[str, list[Point]]:
    """Each logged number, by the step of the weights that gave it."""
    series = defaultdict(list)
    for row in rows:
        for name, value in row.items():
            if name not in ("step", "epoch") and is_number(value):
                series[name].append((row["step"], value))
    if best_step is not None and any(name.startswith("val_") for name in series):
        # The test split was scored at the end, once the best weights had been put back.
        for name, points in series.items():
            if name.startswith("test_") and points[-1][0] == rows[-1]["step"]:
                series[name] = sorted([*points[:-1], (best_step, points[-1][1])])
    return dict(series)


def render(template: str, **values: Any) -> str:
    import jinja2  # Here, so that a run doesn't wait for it before its first step.

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.filters.update(figure=figure, duration=duration, shown=shown)
    return templates.get_template(template).render(values)


def page_file(name: str | os.PathLike[str]) -> Path:
    """A file that the user named for a page. Only an earlier page is ever replaced."""
    file = Path(os.path.expanduser(name))
    if file.suffix.lower() not in (".html", ".htm"):
        raise RunFolderError(f"the page's name must end in .html: {file}")
    if os.path.lexists(file) and not _is_ours_or_empty(file):
        raise RunFolderError(
            f"{file} exists, and is no page that modmap wrote: give another name, or delete it"
        )
    return file


def _is_ours_or_empty(file: Path) -> bool:
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as content:
                head = content.read(_HEAD_BYTES)
            return not head or _MARK in head
    return False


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
