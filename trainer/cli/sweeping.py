"""The command that runs a grid of trials."""

import click

from trainer.cli.arguments import takes_opts
from trainer.cli.reporting import compare
from trainer.errors import ModmapError


@click.command()
@takes_opts
@click.option("--grid", multiple=True, metavar="KEY=A,B", help="Values to try. Can be repeated.")
@click.option("--seeds", type=click.IntRange(1), default=1, help="Seeds for each combination.")
@click.option("--jobs", type=click.IntRange(1), help="Trials at a time. Default: as many as fit.")
@click.option("--fresh", is_flag=True, help="Move an earlier sweep aside and start again.")
@click.option("--accept-changed-code", is_flag=True, help="Resume though stage files were edited.")
def sweep(
    opts: str,
    overrides: tuple[str, ...],
    grid: tuple[str, ...],
    seeds: int,
    jobs: int | None,
    fresh: bool,
    accept_changed_code: bool,
) -> None:
    """Train every combination of a grid's values, side by side, or resume that sweep.

    \b
    modmap sweep exp.json --grid optimizer=sgd,adamw --grid optimizer.lr=1e-3,1e-2 --seeds 3

    Exit status: 0 all finished, 1 a trial failed, 2 refused, 75 stopped by a signal.
    """
    from trainer.cli.display import show_log
    from trainer.studies.sweeps import sweeping
    from trainer.studies.sweeps.grid import parse_grid

    show_log()
    trials = sweeping.sweep(
        opts,
        parse_grid(grid, seeds),
        seeds,
        overrides=overrides,
        jobs=jobs,
        fresh=fresh,
        accept_changed_code=accept_changed_code,
        progress=click.echo,
    )
    if finished := [str(trial.folder) for trial in trials if trial.status == "finished"]:
        click.echo()
        click.get_current_context().invoke(compare, folders=tuple(finished))
    if failed := [trial for trial in trials if trial.status == "failed"]:
        raise ModmapError(
            f"{len(failed)} of {len(trials)} trials failed, and the same command tries them again. "
            f"Their errors are in sweep.json, and their output in {failed[0].log.parent}."
        )
