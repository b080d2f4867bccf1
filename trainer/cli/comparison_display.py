"""Prints a comparison. What is too wide for the terminal goes on in a further table."""

import textwrap
from collections.abc import Iterator

from rich.cells import cell_len

from trainer.cli.display import line_width, print_table
from trainer.studies.comparing import Comparison
from trainer.studies.comparison_tables import opts_columns, result_columns

Column = tuple[str, list[str]]

_GAP = 2


def show_comparison(comparison: Comparison) -> None:
    if comparison.settings:
        _show_tables(comparison)
    if comparison.left_out:
        print(end="\n" if comparison.settings else "")
        print("Not counted:")
    for run in comparison.left_out:
        reason = run.problem.partition("\n")[0]
        print(_printable(f"  {run.folder}: {run.status}"))
        if reason:
            print(textwrap.indent(textwrap.fill(_printable(reason), line_width() - 4), " " * 4))


def _show_tables(comparison: Comparison) -> None:
    opts, results = (
        [(_printable(name), list(map(_printable, cells))) for name, cells in columns.items()]
        for columns in (opts_columns(comparison), result_columns(comparison))
    )
    room = line_width()
    if _width(opts + results) > room:
        opts = [(name.replace(".", ".\n", 1), cells) for name, cells in opts]
    tables = [opts + results]
    if _width(tables[0]) > room:
        # Each table begins with what tells its rows apart: the opts if they are short.
        numbers = [("#", [str(n + 1) for n in range(len(comparison.settings))])]
        is_short = _width(opts) <= room // 2
        lead, rest = (opts, results) if is_short else (numbers, opts + results)
        tables = list(_split(lead, rest, room))
    for place, columns in enumerate(tables):
        print(end="\n" if place else "")
        headings, cells = zip(*columns, strict=True)
        print_table(headings, zip(*cells, strict=True))


def _split(lead: list[Column], columns: list[Column], room: int) -> Iterator[list[Column]]:
    taken: list[Column] = []
    for column in columns:
        if taken and _width([*lead, *taken, column]) > room:
            yield lead + taken
            taken = []
        taken.append(column)
    yield lead + taken


def _width(columns: list[Column]) -> int:
    widths = (max(map(cell_len, [*name.split("\n"), *cells])) for name, cells in columns)
    return sum(width + _GAP for width in widths) - _GAP


def _printable(text: str) -> str:
    """A folder from someone else must not be able to steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
