"""The commands that show what runs did."""

import json
import sys

import click

from trainer.cli.arguments import takes_run


@click.command()
@takes_run
@click.option(
    "--to",
    metavar="FILE",
    type=click.Path(),
    help="Where to write it. By default, in the run folder.",
)
def report(run: str, to: str | None) -> None:
    """Draw the report of a finished, live or crashed run, and print its path."""
    from trainer.cli.display import show_log
    from trainer.studies.pages.report import draw_report

    show_log()
    print(draw_report(run, to))


@click.command()
@click.argument("folders", nargs=-1, required=True, metavar="FOLDER...", type=click.Path())
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with every run.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option(
    "--html", metavar="FILE", type=click.Path(), help="Also write a page with the curves overlaid."
)
def compare(folders: tuple[str, ...], as_json: bool, as_csv: bool, html: str | None) -> None:
    """Compare runs: the opts that differ, and each metric over the seeds.

    A FOLDER is a run, a sweep, or any folder with runs below it.
    """
    from trainer.cli.comparison_display import show_comparison
    from trainer.cli.display import show_log
    from trainer.studies.comparing import compare_runs
    from trainer.studies.comparison_tables import comparison_csv
    from trainer.studies.pages.comparison import draw_comparison

    if as_json and as_csv:
        raise click.UsageError("give only one of --json and --csv")
    show_log()
    comparison = compare_runs(folders)
    if html is not None:
        draw_comparison(comparison, html)
    if as_json:
        print(json.dumps(comparison.as_dict(), indent=2))
    elif as_csv:
        sys.stdout.buffer.write(comparison_csv(comparison).encode(errors="replace"))
    else:
        show_comparison(comparison)
