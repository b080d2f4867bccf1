"""The arguments that several commands take."""

from collections.abc import Callable

import click

Command = Callable[..., None]


def takes_overrides(command: Command) -> Command:
    return click.argument("overrides", nargs=-1, metavar="[KEY=VALUE]...")(command)


def takes_opts(command: Command) -> Command:
    return click.argument("opts")(takes_overrides(command))


takes_maps = click.option(
    "--map", "maps", multiple=True, metavar="FILE", help="A module map of your own to include."
)
