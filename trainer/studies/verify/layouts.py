"""The checks that hold to rounding: micro-batches, two ranks, and the speed plan."""

import math
from dataclasses import replace
from typing import Any, get_args

from trainer.engine.splits import is_stream
from trainer.errors import LaunchError, OptsError
from trainer.opts.settings import Rewrite, SpeedPlan
from trainer.studies.verify import two_ranks
from trainer.studies.verify.blame import broken_tie, evidence, maker_of
from trainer.studies.verify.findings import Finding, passed, skipped
from trainer.studies.verify.repeating import judge_resume, unrepeatable
from trainer.studies.verify.stages import failed
from trainer.studies.verify.subject import Subject
from trainer.studies.verify.tape import (
    PER_BATCH,
    Difference,
    Tape,
    Tolerance,
    differing,
    first_difference,
    samples_differ,
)

_FINE = Tolerance(1e-5, 0)
_TOKENS = "the loss is a mean over tokens: return `weight`, the number that it is the mean over"
#: By stage.
CURES = {
    "input": "a sample depends on the others in its batch: build each from itself alone",
    "algorithm": "it treats a micro-batch as the whole batch: use sample_random, and act by sample",
    "model": (
        "a sample's output depends on the others in its batch: look for a mean, softmax or reshape "
        "over the wrong dimension, or padding that isn't masked"
    ),
    "forward": (
        "return a mean, with `weight` as what it is the mean over (unmasked tokens, the sum of the "
        "class weights), and mask any padding. If the loss couples samples, set whole_batch = True"
    ),
    "meter": "add up sums and counts in update and in merge, and divide only in compute",
}
_NOT_A_MEAN = "a scalar that forward returns is averaged by weight: make it a mean, or use a meter"
_BACKWARD = (
    "the backward pass depends on the batch: look for a gradient hook, a custom autograd function, "
    "or a gather other than self.gather"
)
_BY_LAYOUT = (
    "it depends on the rank, world_size or micro-batches, which the core allows for already"
)
_SHARDED_TWICE = (
    "the core deals a stream out to the ranks: if yours takes its rank's share itself, give it "
    "shards_itself = True"
)
_BY_PROCESS = (
    "another process may get other data: sort what comes from a set, and don't use hash() of a text"
)


def why_not_split(subject: Subject) -> Finding | None:
    if subject.first._experiment.whole_batch:
        return skipped("the loss is declared whole_batch")
    return skipped("a batch is one sample") if subject.batch == 1 else None


def check_split(subject: Subject) -> Finding:
    if finding := why_not_split(subject) or unrepeatable(subject):
        return finding
    pieces = f"{subject.batch} samples in pieces of {subject.piece}"
    return judge_layout(subject, [subject.in_pieces], pieces)


def check_ranks(subject: Subject) -> Finding:
    if finding := unrepeatable(subject):
        return finding
    strategy = subject.original._settings.distributed.strategy
    try:
        outcomes = two_ranks.launch(subject, two_ranks.Job.of(subject, strategy))
    except OptsError as refusal:
        return skipped(str(refusal))
    except LaunchError as error:
        cure = "run it with distributed.num_cpus=2 to see the whole error"
        return failed(subject.first, "ranks", str(error).splitlines()[-1], cure)
    return judge_ranks(subject, outcomes, strategy)


def judge_ranks(subject: Subject, outcomes: list[two_ranks.Outcome], strategy: str) -> Finding:
    finding = judge_layout(subject, [each.following for each in outcomes], strategy)
    if finding.stage == "input" and is_stream(subject.first._splits["train"]):
        return finding._replace(cure=f"{_SHARDED_TWICE}. Otherwise, {_BY_PROCESS}")
    if finding.stage == "input":
        return finding._replace(cure=f"{_BY_PROCESS}. Or {finding.cure}")
    for each in outcomes if finding.status != "failed" else ():
        if each.stopped and each.undisturbed:
            resumed = judge_resume(subject, each.undisturbed, each.stopped)
            if resumed.status == "failed":
                return resumed._replace(detail=f"on two ranks, {resumed.detail}")
    return finding


def check_speed(subject: Subject) -> Finding:
    settings = subject.original._settings
    if settings.runtime.speed == "off":
        return skipped("runtime.speed is off")
    if finding := unrepeatable(subject):
        return finding
    plan: Any = settings.runtime.speed
    if not isinstance(plan, SpeedPlan):  # A short run has no trials, so they are all taken as won.
        plan = replace(subject.first._plan, rewrites=get_args(Rewrite))
    workers = settings.input.num_workers
    workers = plan.num_workers if workers is None else workers
    used: set[str] = set()
    # Each is compared with the run that has the plan's first steps, and so with the other.
    for name, speed, count in (("eager", "off", 0), ("planned", plan, min(2, workers))):
        overrides = [*subject.in_full, f"input.num_workers={count}"]
        probe = subject.assemble(name, overrides, speed=speed, **subject.following)
        finding = judge_layout(subject, [subject.train(probe)], "", is_speed=True)
        if finding.status == "failed":
            cure = "it gives another result under the speed plan: set runtime.speed=off, or a plan"
            return finding._replace(cure=f"{cure} without that technique")
        if finding.status == "skipped":
            return finding
        used |= {key for key, note in probe._notes.techniques.items() if note["used"]}
    return passed(", ".join(sorted(used))) if used else skipped("no technique applies")


def judge_layout(subject: Subject, tapes: list[Tape], what: str, is_speed: bool = False) -> Finding:
    """`tapes` has one for each rank."""
    steady, first = subject.steady, subject.first
    if steady.error and not steady.steps:
        return skipped(f"it can't train with {', '.join(subject.calming)}: {steady.error}")
    allowed = {k: v for tape in (steady, *tapes) for k, v in tape.allowances.items()}
    ignored = []
    if "evaluation" in allowed:  # It may choose the final weights too.
        ignored += ["evaluation", *["final weights"] * bool(first._settings.output.best)]
    doubt = None
    for tape in tapes:
        difference = first_difference(steady, tape, subject.tolerance, ignored)
        if difference and (tie := broken_tie(first, difference)):
            doubt, later = tie, ["evaluation", "final weights"]
            difference = first_difference(steady, tape, subject.tolerance, later)
        if difference is None:
            continue
        if tape.error and not difference.name and difference.how == "is missing":
            cure = "it must take a batch of any size, on any rank"
            return failed(first, tape.error_stage, tape.error, cure)
        stage, detail, cure = _cause(subject, tapes, difference, is_speed)
        if "training" in allowed and cure != _TOKENS:
            return skipped(allowed["training"])
        return failed(first, stage, detail, cure)
    return doubt or passed(", ".join([what, *subject.calming]))


def _cause(
    subject: Subject, tapes: list[Tape], difference: Difference, is_speed: bool
) -> tuple[str, str, str]:
    steady, found = subject.steady, tapes[0].entries
    if difference.place.kind == "gradients":
        # An untrained model's loss is much the same on any sample, and so hides a wrong weighting.
        losses = [at for at in steady.entries if at.kind == "loss" and at in found]
        later = [at for at in losses if at.step >= difference.place.step]
        finely = (differing(at, steady.entries[at], found[at], _FINE, {}) for at in later)
        difference = next(filter(None, finely), difference)
    (step, kind, turn), detail = difference.place, evidence(difference)
    stage = maker_of(subject.first, difference)
    if is_speed and samples_differ(steady, tapes, step, "batch", subject.tolerance):
        return "input", f"in step {step + 1}, the batch differs", ""
    if kind == "gradients" and not is_speed:
        return "forward" if subject.first._experiment.whole_batch else stage, detail, _BACKWARD
    if kind != "loss" or is_speed:
        is_scalar = stage == "forward" and not difference.name.endswith("loss")
        is_scoring = kind in ("log", "evaluation")
        cure = CURES.get(stage, _BY_LAYOUT) if is_scoring else _BY_LAYOUT
        return stage, detail, _NOT_A_MEAN if is_scalar else cure
    detail = detail.partition(", with no")[0]
    wholes = steady.parts.get(step, []) if turn == 0 else []
    parts = [p for t in tapes for p in t.parts.get(step, [])]
    if len(wholes) == 1 and len(parts) > 1 and (remedy := _by_weighting(wholes[0].loss, parts)):
        return (
            "forward",
            f"{detail}, though the pieces' losses give the whole's if weighted otherwise",
            remedy,
        )
    for earlier in PER_BATCH[:-1]:
        if samples_differ(steady, tapes, step, earlier, subject.tolerance):
            origin = difference._replace(place=difference.place._replace(kind=earlier))
            stage = maker_of(subject.first, origin)
            return stage, f"{detail}; a sample's values first differ in the {earlier}", CURES[stage]
    detail += ", with no difference seen in the samples or the model's output"
    return "forward", detail, CURES["forward"]


def _by_weighting(whole: float, parts: list[Any]) -> str | None:
    """The cure, if some other weighting of the micro-batches' losses gives the whole batch's."""
    if math.isclose(sum(part.loss for part in parts), whole, rel_tol=1e-5):
        return "the loss is a sum over the batch: return the mean"
    for name in parts[0].counts:
        counts = [part.counts.get(name, 0) for part in parts]
        total = sum(part.loss * count for part, count in zip(parts, counts, strict=True) if count)
        by_size = [part.size for part in parts]
        is_other = any(
            n * sum(by_size) != s * sum(counts) for n, s in zip(counts, by_size, strict=True)
        )
        if is_other and math.isclose(total / sum(counts), whole, rel_tol=2e-6):
            return _TOKENS
    return None
