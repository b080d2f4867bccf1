"""The commands that use a trained run."""

import json
import sys

import click

from trainer.cli import completing
from trainer.cli.arguments import takes_overrides, takes_run
from trainer.cli.aside import printing_aside


@click.command("eval")
@takes_run
@takes_overrides
@click.option("--json", "as_json", is_flag=True, help="Print the metrics as JSON.")
def eval_(run: str, overrides: tuple[str, ...], as_json: bool) -> None:
    """Score a run on its test split, or on other data.

    \b
    modmap eval runs/table input.path=next_year.csv
    """
    from trainer.cli.display import show_log, show_result
    from trainer.store.files import strict_json
    from trainer.studies.scoring import evaluate_run

    show_log()
    with printing_aside():
        metrics = evaluate_run(run, overrides)
    if as_json:
        print(json.dumps(strict_json(metrics)))
    else:
        show_result({"metrics": metrics}, None)


@click.command()
@takes_run
@click.argument("source", metavar="INPUT", shell_complete=completing.paths)
@takes_overrides
@click.option("--length", type=click.IntRange(1), default=200, help="Most tokens for a prompt.")
@click.option("--temperature", type=click.FloatRange(0), default=0.0, help="0 takes the likeliest.")
@click.option("--plain", is_flag=True, help="Print only the predictions, as they are.")
def predict(
    run: str, source: str, overrides: tuple[str, ...], length: int, temperature: float, plain: bool
) -> None:
    """Print a run's predictions for a table, images or a prompt, as CSV.

    \b
    modmap predict runs/table new_rows.csv > predictions.csv
    modmap predict runs/sft "What is a module map?" --plain
    """
    from trainer.cli.display import show_log
    from trainer.studies.csv_text import as_csv
    from trainer.studies.predicting import predict_run

    show_log()
    with printing_aside():
        columns = predict_run(run, source, overrides, length=length, temperature=temperature)
    text = "".join(f"{each}\n" for each in columns["prediction"]) if plain else as_csv(columns)
    sys.stdout.buffer.write(text.encode(errors="surrogateescape"))


@click.command()
@takes_run
@takes_overrides
@click.option("--to", type=click.Path(), help="Where to write it. By default, in the run folder.")
def export(run: str, overrides: tuple[str, ...], to: str | None) -> None:
    """Write a run's model so that it loads without modmap, and print its path."""
    from trainer.cli.display import show_log
    from trainer.studies.exporting import export_run

    show_log()
    with printing_aside():
        path = export_run(run, to, overrides)
    print(path)
