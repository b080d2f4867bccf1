"""The command `profile`."""

import json
from typing import Any

import click

from trainer.cli.arguments import takes_opts
from trainer.cli.aside import printing_aside


@click.command()
@takes_opts
@click.option("--steps", type=click.IntRange(1), default=30, help="How many steps to time.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def profile(opts: str, overrides: tuple[str, ...], steps: int, as_json: bool) -> None:
    """Show where a step's time goes, and the speed plan with its reasons. Keeps no run."""
    from trainer.cli.display import show_log
    from trainer.studies.profiling import profile_opts

    show_log()
    with printing_aside():
        findings = profile_opts(opts, overrides, steps)
    if as_json:
        print(json.dumps(findings))
    else:
        _show(findings)


def _show(findings: dict[str, Any]) -> None:
    from trainer.cli.display import print_table

    times, rate = findings["milliseconds"], findings["matrix_product_rate"]
    rows = [(name, f"{each:.3g}", f"{each / times['step']:.0%}") for name, each in times.items()]
    print_table((f"median of {findings['steps']} steps", "ms", "share"), rows)
    print(f"\n{findings['samples_per_second']:,.0f} samples a second")
    print(f"{findings['peak_memory_bytes'] / 2**20:,.0f} MiB of memory at the peak")
    print(
        f"{findings['operations_per_second'] / rate:.0%} of this machine's matrix-product rate, "
        f"{rate / 1e9:,.0f} GFLOP/s in {findings['precision']}\n"
    )
    plan = [(k, "yes" if v["used"] else "no", v["reason"]) for k, v in findings["plan"].items()]
    print_table(("technique", "used", "reason"), plan or [("none", "", "runtime.speed is off")])
