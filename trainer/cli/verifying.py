"""The command `verify`."""

import json

import click

from trainer.cli.arguments import takes_opts
from trainer.cli.aside import printing_aside


@click.command()
@takes_opts
@click.option(
    "--only", multiple=True, metavar="CHECK", help="Run just this check. May be repeated."
)
@click.option("--batch-size", type=click.IntRange(1), help="Samples a step. Default: at most 8.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def verify(
    opts: str,
    overrides: tuple[str, ...],
    only: tuple[str, ...],
    batch_size: int | None,
    as_json: bool,
) -> None:
    """Check the stages on a few steps of the experiment, in a scratch folder.

    Exit status: 0 no check failed, 1 one did, 2 the opts were refused.
    """
    from rich.console import Console

    from trainer.studies.verify import verify_opts

    with printing_aside(), Console(stderr=True).status("Training a few steps") as status:
        result = verify_opts(
            opts,
            overrides,
            only=only,
            batch_size=batch_size,
            on_check=lambda claim: status.update(f"Checking that {claim}"),
        )
    findings = {name: each._asdict() for name, each in result.findings.items()}
    print(json.dumps(findings) if as_json else result)
    raise SystemExit(0 if result else 1)
