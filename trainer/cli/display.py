"""What the commands print. Users' text goes through `Text`, so it is never read as markup."""

import logging
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from trainer.assembly.catalogue import Listing
    from trainer.assembly.describe import Description, Explanation


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        rank = os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or "0"
        if rank == "0":
            prefix = "Warning: " if record.levelno >= logging.WARNING else ""
            # sys.stderr is looked up each time, since the progress bar replaces it.
            print(prefix + record.getMessage(), file=sys.stderr, flush=True)


def show_log(level: int = logging.INFO) -> None:
    log = logging.getLogger("modmap")
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(level)


def line_width() -> int:
    """In a pipe there is no limit, so that a line stays one line, for grep."""
    return Console().width if sys.stdout.isatty() else sys.maxsize


def format_metrics(metrics: dict[str, Any]) -> str:
    numbers = {name: value for name, value in metrics.items() if isinstance(value, int | float)}
    return "  ".join(f"{name} {value:.5g}" for name, value in numbers.items())


def show_result(result: Any, folder: Path | None) -> None:
    entries = dict(result) if isinstance(result, dict) else {"result": result}
    metrics = entries.pop("metrics") if isinstance(entries.get("metrics"), dict) else {}
    texts = {
        k: entries.pop(k) for k, v in list(entries.items()) if isinstance(v, str) and "\n" in v
    }
    for name, text in texts.items():
        print(f"\n{name}:\n{text}")
    if folder and isinstance(entries.get("report"), str):
        entries["report"] = folder / entries["report"]
    print()
    rows = {**metrics, **entries, **({"folder": folder} if folder else {})}
    width = max((len(str(name)) for name in rows), default=0)
    for name, value in rows.items():
        shown = f"{value:.5g}" if isinstance(value, float) else str(value)
        print(f"{name!s:<{width}}  {shown if len(shown) < 500 else '(see result.json)'}")


def show_listings(listings: Sequence["Listing"]) -> None:
    rows = []
    for item in listings:
        origin = "" if item.map_label == "built-in" else f" (from {item.map_label})"
        shadow = f" (shadowed by {item.shadowed_by})" if item.shadowed_by else ""
        rows.append((item.kind, item.name, (item.summary + origin + shadow).strip()))
    print_table(("kind", "name", "summary"), rows)


def show_descriptions(
    name: str, descriptions: Sequence["Description"], recipe: Path | None
) -> None:
    for position, description in enumerate(descriptions):
        print(end="\n" if position else "")
        _show_description(name, description)
    if recipe is not None:
        print(end=f"\n{name} (recipe)\n\n" if descriptions else "")
        print(end=recipe.read_text(encoding="utf-8"))


def _show_description(name: str, description: "Description") -> None:
    print(f"{name} ({description.kind})" if description.kind else name)
    if description.docstring:
        print(f"\n{description.docstring}")
    print()
    if description.options:
        print_table(("option", "type", "default"), description.options)
    else:
        print("It has no options.")
    if description.presets:
        print()
        print_table(("preset", "options"), description.presets.items())


def show_explanation(explanation: "Explanation") -> None:
    print_table(("key", "value", "from"), explanation.values)
    print()
    print_table(("method", "from"), explanation.methods.items())


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    if sys.stdout.isatty():
        Console().print(table)
        return
    console = Console(width=10_000)  # A row stays one line, for grep.
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()))
