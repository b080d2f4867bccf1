"""The checks of evaluation, on a model that is built anew from the saved weights."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from torch import nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from trainer.engine.data_spec import as_plain_data
from trainer.engine.dealing import Dealer
from trainer.engine.seeding import random_state_kept
from trainer.engine.splits import load_splits
from trainer.studies.forward_state import restore_forward_state
from trainer.studies.verify.blame import broken_tie, maker_of
from trainer.studies.verify.calm import CPU, Calming
from trainer.studies.verify.findings import Finding, passed, skipped
from trainer.studies.verify.layouts import CURES, why_not_split
from trainer.studies.verify.probe import Probe
from trainer.studies.verify.repeating import unrepeatable
from trainer.studies.verify.short_feeds import shorten
from trainer.studies.verify.small_run import BATCHES
from trainer.studies.verify.stages import failed, owner_of, stage_of_error
from trainer.studies.verify.subject import Subject, described
from trainer.studies.verify.tape import (
    EXACT,
    HALF,
    Difference,
    Place,
    Tape,
    Tolerance,
    differing,
    leaves,
    samples_differ,
)

_NO_SCORES = "the run scores no val or test split"
_LEFT_ON = {
    "dropout": "dropout is left on in evaluation: use nn.Dropout, or pass training=self.training",
    "BatchNorm": "BatchNorm uses the batch's statistics in evaluation: pass training=self.training",
}


@dataclass
class _Reopened:
    """The first run, opened as `modmap eval` opens one."""

    subject: Subject
    overrides: list[str]

    def __post_init__(self) -> None:
        self.split = "test" if "test" in self.subject.first._feeds else "val"
        logged = self.subject.first.metrics.items()
        self.logged = {name: value for name, value in logged if name.startswith(f"{self.split}_")}

    @functools.cached_property
    def probe(self) -> Probe:
        probe = self.subject.assemble("first", self.overrides)
        probe.device = CPU
        probe._recall()
        if data := probe._setting.data:
            probe._splits = data[0]
        else:
            with random_state_kept(CPU):
                val = probe._settings.input.val
                probe._splits = load_splits(probe.get_input_dataset, val, probe._seed)
        return probe

    def score(self, size: int) -> tuple[dict[str, Any], Tape]:
        probe, tape = self.probe, Tape()
        probe._setting = replace(probe._setting, tape=tape)
        feed = probe._feed_for(probe._splits[self.split])
        feed.dealer = Dealer(size)
        probe._watch_builder(feed.builder, "evaluation")
        probe._feeds[self.split] = shorten(feed, BATCHES * self.subject.batch, is_train=False)
        with probe._watching_the_model():
            return as_plain_data(probe.run_testing_net(self.split), "run_testing_net"), tape


def _compared(expected: Any, found: Any, tolerance: Tolerance) -> Difference | None:
    ours, theirs = ({k: v.reshape(-1) for k, v in leaves(each)} for each in (expected, found))
    if tolerance is HALF:  # Rounding may then flip a prediction, and so move a count.
        ours, theirs = ({k: v for k, v in s.items() if "loss" in k} for s in (ours, theirs))
    return differing(Place(0, "evaluation", 0), ours, theirs, tolerance, {})


@contextmanager
def _noting_outsiders(model: nn.Module, calming: Calming, found: list[str]) -> Iterator[None]:
    """Networks beside the model, such as a teacher, that act as in training."""
    own, counts = set(model.modules()), list[int]()

    def after(module: nn.Module, *_: Any) -> None:
        has_acted = counts.pop() < calming.changes
        if has_acted and not counts and module.training and own.isdisjoint(module.modules()):
            found.append(type(module).__name__)

    with (
        register_module_forward_pre_hook(lambda *_: counts.append(calming.changes)),
        register_module_forward_hook(after, always_call=True),
    ):
        yield


def check_evaluation(subject: Subject) -> Finding:
    run, first = _Reopened(subject, subject.in_full), subject.first
    if not run.logged:
        return skipped(_NO_SCORES)
    if finding := unrepeatable(subject):
        return finding
    sizes = subject.batch, (BATCHES if subject.batch != BATCHES else 1)
    no_pieces = why_not_split(subject)
    modes, outsiders = list[bool](), list[str]()
    try:
        with run.probe._in_use():
            model, forward = run.probe.model, run.probe._test_forward

            def noting_the_mode(batch: Any) -> Any:
                with calming, _noting_outsiders(model, calming, outsiders):
                    outputs = forward(batch)
                modes.append(model.training)
                return outputs

            calming, run.probe._test_forward = Calming(), noting_the_mode
            whole, expected = run.score(sizes[0])
            pieces, found = (whole, expected) if no_pieces else run.score(sizes[1])
    except Exception as error:
        if not modes:
            return skipped("the saved run can't be scored")
        cure = "it must take a batch of any size"
        return failed(first, stage_of_error(first, error), described(error), cure)
    if left_on := sorted(calming.seen & _LEFT_ON.keys()):
        detail = (
            f"{' and '.join(left_on)} acted as in training while the {run.split} split was scored"
        )
        if outsiders:
            cure = f"a {outsiders[0]} that isn't part of the model is in train mode: call .eval()"
            return failed(first, "forward", detail, cure)
        if any(modes):
            return failed(
                first, "forward", detail, "don't call model.train(): the core sets the mode"
            )
        return failed(first, "model", detail, _LEFT_ON[left_on[0]])
    if no_pieces:
        return no_pieces
    difference = _compared(whole, pieces, subject.tolerance)
    if difference is None:
        return passed(f"batches of {sizes[0]} and of {sizes[1]}")
    if reason := expected.allowances.get("evaluation"):
        return skipped(reason)
    stage = maker_of(first, difference)
    detail = f"in batches of {sizes[1]} and not {sizes[0]}, {difference.name} {difference.how}"
    for kind, maker in (("model's output", "model"), ("model's input", "input")):
        if samples_differ(expected, [found], 0, kind, subject.tolerance):
            stage = maker
    if stage == "meter" and (tie := broken_tie(first, difference)):
        return tie
    return failed(first, stage, detail, CURES.get(stage, CURES["meter"]))


def check_saved(subject: Subject) -> Finding:
    run, first = _Reopened(subject, []), subject.first
    if not run.logged:
        return skipped(_NO_SCORES)
    if finding := unrepeatable(subject):
        return finding
    exporter = owner_of(first, "export_model")
    try:
        with run.probe._in_use():
            restore_forward_state(run.probe)
            loaded, held = Tape(), run.probe._held({})
            place = loaded.add(subject.tape.steps, "final weights", run.probe.model.state_dict())
            scores, _ = run.score(subject.batch)
    except Exception as error:
        cure = "init_model must build the same model from the opts and self.data_spec alone"
        return failed(first, exporter or stage_of_error(first, error), described(error), cure)
    tolerance = subject.tolerance if first._precision == "fp32" else HALF
    difference = _compared(run.logged, {k: scores.get(k) for k in run.logged}, tolerance)
    if difference is None:
        return passed(", ".join(list(run.logged)[:3]))
    detail = f"from the saved weights, {difference.name} {difference.how}"
    if other := differing(place, subject.tape.entries[place], loaded.entries[place], EXACT, {}):
        cure = "save the model's whole state_dict, as it is"
        return failed(first, exporter or "model", f"{detail}; {other.name} {other.how}", cure)
    of_model = {name: text for name, text in subject.held.items() if name.startswith("model ")}
    lost = [k for k, v in of_model.items() if held.get(k) != v and not k.endswith(".training")]
    if lost:
        name = lost[0].partition(" ")[2]
        cure = "keep it in a persistent buffer (register_buffer), so that it is saved"
        return failed(first, "model", f"{detail}; {name} isn't in the state_dict", cure)
    cure = "the score depends on more than the weights, such as self.step: keep that in a buffer"
    return failed(first, maker_of(first, difference), f"{detail}, from the same weights", cure)
