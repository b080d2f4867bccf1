"""The arguments that several commands take."""

import functools
from collections.abc import Callable
from typing import Any

import click

from trainer.cli import completing

Command = Callable[..., None]


def takes_overrides(command: Command) -> Command:
    return click.argument(
        "overrides", nargs=-1, metavar="[KEY=VALUE]...", shell_complete=completing.overrides
    )(command)


def takes_opts(command: Command) -> Command:
    @functools.wraps(command)
    def checked(opts: str, overrides: tuple[str, ...], **options: Any) -> None:
        from trainer.opts.first_look import refuse_unreadable

        refuse_unreadable(opts, overrides)
        command(opts=opts, overrides=overrides, **options)

    return click.argument("opts", shell_complete=completing.opts_files)(takes_overrides(checked))


takes_run = click.argument("run", type=click.Path())
takes_maps = click.option(
    "--map",
    "maps",
    multiple=True,
    metavar="FILE",
    type=click.Path(),
    help="A module map of your own to include.",
)
