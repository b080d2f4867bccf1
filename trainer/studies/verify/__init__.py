"""Checks a user's stages on a few steps of their own experiment, in a scratch folder."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from trainer.errors import OptsError, suggest
from trainer.opts.load import OptsLike
from trainer.quiet import quiet_log
from trainer.studies.verify import gradients, layouts, leaks, overfitting, repeating, scoring
from trainer.studies.verify.findings import Finding, Verification
from trainer.studies.verify.subject import Subject

__all__ = ["CHECKS", "Verification", "verify_opts"]

#: Each check's name, what it claims, and its function.
CHECKS: dict[str, tuple[str, Callable[[Subject], Finding]]] = {
    "repeat": ("two runs agree", repeating.check_repeat),
    "resume": ("a resumed run is the same", repeating.check_resume),
    "split": ("a split batch is the same", layouts.check_split),
    "ranks": ("two ranks equal one", layouts.check_ranks),
    "speed": ("the speed plan equals eager", layouts.check_speed),
    "evaluation": ("scores ignore the batch size", scoring.check_evaluation),
    "saved": ("saved weights give the score", scoring.check_saved),
    "gradients": ("parameters get gradients", gradients.check_gradients),
    "overfit": ("one batch can be overfitted", overfitting.check_overfit),
    "leak": ("no test sample is trained on", leaks.check_leak),
}


def verify_opts(
    opts: OptsLike,
    overrides: Sequence[str] = (),
    *,
    only: Sequence[str] = (),
    batch_size: int | None = None,
    on_check: Callable[[str], None] = lambda claim: None,
) -> Verification:
    """Runs the checks, or `only` those named. The result is true if none failed.

    An experiment that can't be trained at all raises what `run()` would.
    """
    if unknown := [name for name in only if name not in CHECKS]:
        raise OptsError(*(f"no check {n!r}. {suggest(n, CHECKS, 'Checks')}" for n in unknown))
    # Each of the many runs would say the same, of a run that isn't the user's.
    with tempfile.TemporaryDirectory(prefix="modmap-verify-") as scratch, quiet_log():
        subject, findings = Subject(opts, overrides, Path(scratch), batch_size), {}
        for name, (claim, check) in CHECKS.items():
            if name in only or not only:
                on_check(claim)
                findings[name] = check(subject)._replace(claim=claim)
        return Verification(findings, subject.describe())
