"""Writes report.html, which needs no other file and no network."""

import json
from pathlib import Path
from typing import Any

from trainer import BaseTrainer, read_metrics

NAME = "report.html"


def with_report(trainer: BaseTrainer, result: dict[str, Any]) -> dict[str, Any]:
    """`result`, naming the report by its place in the run folder, which may be moved."""
    if trainer.rank == 0:
        _write(trainer.folder, trainer.opts, result)
    return {**result, "report": NAME}


def _write(folder: Path, opts: dict[str, Any], result: dict[str, Any]) -> None:
    import jinja2  # Here, so that a run doesn't wait for these two before its first step.

    from module_maps.outputs._curves import draw_curves

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("_page.html")
    page = template.render(
        name=folder.name,
        result=result,
        metrics={k: v for k, v in result["metrics"].items() if isinstance(v, int | float)},
        curves=draw_curves(read_metrics(folder)),
        starts=json.loads((folder / "run.json").read_bytes())["starts"],
        opts=json.dumps(opts, indent=2, ensure_ascii=False),
    )
    (folder / NAME).write_text(page, encoding="utf-8", errors="replace")
