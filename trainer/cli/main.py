"""The commands. Each imports what it needs itself, so that `--help` doesn't wait for torch."""

import io
import shlex
import sys
from typing import Any

import click

from trainer.cli import (
    authoring,
    completing,
    profiling,
    reporting,
    sweeping,
    tokenizing,
    using,
    verifying,
)
from trainer.cli.arguments import takes_maps, takes_opts
from trainer.errors import ChangedRunError, ModmapError, RunStopped


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except RunStopped as stop:
            click.echo(str(stop), err=True)
            raise SystemExit(stop.exit_status) from None
        except ModmapError as error:
            click.echo(f"Error: {error}", err=True)
            if isinstance(error, ChangedRunError) and error.fork_overrides:
                command = shlex.join(["modmap", *sys.argv[1:], *error.fork_overrides])
                click.echo(f"To start a new run from its weights:\n  {command}", err=True)
            raise SystemExit(error.exit_status) from None
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            raise SystemExit(130) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="module-map-trainer")
def main() -> None:
    """Assemble a PyTorch trainer from an opts file, and run it. Try `modmap run quickstart`."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # A name that it can't show ends no run.


main.add_command(using.eval_)
main.add_command(using.predict)
main.add_command(using.export)
main.add_command(authoring.new)
main.add_command(authoring.schema)
main.add_command(reporting.report)
main.add_command(reporting.compare)
main.add_command(profiling.profile)
main.add_command(verifying.verify)
main.add_command(sweeping.sweep)
main.add_command(tokenizing.tokenize)


@main.command()
@takes_opts
@click.option("--fresh", is_flag=True, help="Move an earlier run aside and start again.")
@click.option("--accept-changed-code", is_flag=True, help="Resume though stage files were edited.")
def run(opts: str, overrides: tuple[str, ...], fresh: bool, accept_changed_code: bool) -> None:
    """Train an opts file or a recipe, or resume its run.

    \b
    modmap run quickstart
    modmap run exp.json optimizer=sgd optimizer.lr=0.1 epoch_iter.num_epochs=5

    Exit status: 0 finished, 1 failed, 2 refused, 75 stopped by a signal with a checkpoint saved.
    """
    from trainer.assembly.doors.trainers import get_trainer
    from trainer.base import BaseTrainer
    from trainer.cli.display import show_log, show_result
    from trainer.cli.progress import ProgressDisplay

    show_log()
    trainer = get_trainer(opts, overrides)
    if not isinstance(trainer, BaseTrainer):
        if fresh or accept_changed_code:
            raise click.UsageError("this trainer has no run folder, so it takes neither flag")
        if (result := trainer.run()) is not None:
            show_result(result, None)
        return
    with ProgressDisplay() as progress:
        result = trainer.run(
            fresh=fresh, accept_changed_code=accept_changed_code, watchers=[progress]
        )
    if getattr(trainer, "rank", 0) == 0:
        show_result(result, trainer.folder)


@main.command("list")
@click.argument("kind", required=False, shell_complete=completing.kinds)
@takes_maps
def list_(kind: str | None, maps: tuple[str, ...]) -> None:
    """List the modules and recipes, or those of one KIND."""
    from trainer.assembly.catalogue import catalogue
    from trainer.cli.display import show_listings

    show_listings(catalogue(kind, maps))


@main.command()
@click.argument("name", shell_complete=completing.modules)
@takes_maps
def show(name: str, maps: tuple[str, ...]) -> None:
    """Show a module's options and presets, or a recipe's opts."""
    from trainer.assembly.describe import describe
    from trainer.cli.display import show_descriptions
    from trainer.opts.recipes import shipped_recipes

    show_descriptions(name, describe(name, maps), shipped_recipes().get(name))


@main.command()
@takes_opts
def explain(opts: str, overrides: tuple[str, ...]) -> None:
    """Show where each value and each method comes from. Reads no data."""
    from trainer.assembly import describe
    from trainer.cli.display import show_explanation

    show_explanation(describe.explain(opts, overrides))
