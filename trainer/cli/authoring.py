"""The commands that help to write modules and opts."""

import json
import shlex

import click

from trainer.cli import completing
from trainer.cli.arguments import takes_maps


@click.command()
@click.argument("kind", shell_complete=completing.kinds)
@click.argument("name")
def new(kind: str, name: str) -> None:
    """Write NAME.py, a working module of that KIND to start from.

    \b
    modmap new model my_net
    """
    from trainer.assembly.scaffolding import write_module

    file, overrides = write_module(kind, name)
    print(f"Wrote {file}. To use it:\n  modmap run OPTS {shlex.join(overrides)}")


@click.command()
@takes_maps
def schema(maps: tuple[str, ...]) -> None:
    """Print a JSON Schema of the opts, for completion in editors."""
    from trainer.assembly.schema import opts_schema

    print(json.dumps(opts_schema(maps), indent=1))
