"""Puts built-ins through `modmap verify`'s checks. A new one is covered by being there."""

import json
import os
import shutil
from collections import Counter, defaultdict
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file

from tests.conformance import experiments, names, with_module
from tests.ranks import on_ranks
from trainer import ModmapError, load_run
from trainer.assembly.built_in import built_in_map
from trainer.studies.verify.layouts import check_split, judge_ranks
from trainer.studies.verify.repeating import check_repeat, check_resume
from trainer.studies.verify.scoring import check_saved
from trainer.studies.verify.subject import STEPS, Subject
from trainer.studies.verify.tape import Tolerance, first_difference
from trainer.studies.verify.two_ranks import Job

# A rendezvous does nothing until a launcher has started ranks: tests/hosts has its checks.
KINDS = {n: each.kind.name for n, each in built_in_map().items() if each.kind.name != "rendezvous"}
#: Each has a file, so that the files can run side by side. The last has any other kind.
ALGORITHMS = {"algorithm"}
UPDATES = {"optimizer", "schedule", "update", "callback", "override"}
DATA_AND_MODELS = set(KINDS.values()) - ALGORITHMS - UPDATES
#: The kinds that can touch a parameter, and so a shard of one.
MEET_SHARDS = ("model", "forward", "optimizer", "update", "output", "algorithm", "callback")
#: These models are too small for rounding to flip a ReLU.
TIGHT = Tolerance(numbers=1e-4, gradients=1e-3)
IN_PIECES = ["epoch_iter.batch_per_device=3"]


def each_of(kinds):
    return pytest.mark.parametrize("name", [name for name in KINDS if KINDS[name] in kinds])


def subjects_for(modules, home):
    """Each module runs in the first experiment that it accepts, with those that can't hide it."""
    candidates, built = experiments(home), {}

    def subject_of(opts):
        if (key := json.dumps(opts, sort_keys=True)) not in built:
            folder = home / str(len(built))
            shutil.rmtree(folder, ignore_errors=True)  # That of opts which were refused.
            built[key] = subject = Subject(opts, [], folder, keeps_outputs=True)
            subject.stops, subject.tolerance = [1, 4, 6], TIGHT
        return built[key]

    teams, turns = defaultdict(list), Counter()
    for name in modules:
        kind, place = KINDS[name], first_accepting(candidates, name, subject_of)
        turns[place, kind] += 1
        # Meters and callbacks all run at once, and each optimizer runs with one of the schedules.
        shared = dict.fromkeys(("optimizer", "schedule"), turns[place, kind])
        teams[place, (shared | {"meter": kind, "callback": kind}).get(kind, name)].append(name)
    subjects = {}
    for (place, _), team in teams.items():
        opts = candidates[place]
        for name in team:
            opts = with_module(opts, KINDS[name], name)
        subjects |= dict.fromkeys(team, subject_of(opts))
        assert len(team) == 1 or subject_of(opts).tape.steps == STEPS, f"one of {team} ends the run"
    return subjects


def first_accepting(candidates, name, subject_of):
    kind, refusals = KINDS[name], []
    for candidate in sorted(candidates, key=lambda opts: not names(opts, kind, name)):
        if opts := with_module(candidate, kind, name):
            try:
                subject_of(opts)
                return candidates.index(candidate)
            except ModmapError as refusal:
                refusals.append(str(refusal))
    raise AssertionError(f"{name} suits none of the experiments: {refusals}")


def strategies_for(name):
    return ("ddp", "fsdp") if KINDS[name] in MEET_SHARDS else ("ddp",)


def assert_passed(finding, may_skip=False):
    assert finding.status == "passed" or (may_skip and finding.status == "skipped"), finding


def assert_same_to_rounding(finding, subject):
    """Only a GAN, whose noise depends on the layout, is excused."""
    is_gan = names(subject.opts, "forward", "adversarial")
    assert_passed(finding, may_skip=is_gan)
    assert not subject.steady.error, subject.steady.error
    assert is_gan or not subject.steady.allowances, subject.steady.allowances


class Conformance:
    @pytest.fixture(scope="module")
    @staticmethod
    def subjects(request, tmp_path_factory):
        """For the modules whose tests were chosen, so that `-k NAME` is quick."""
        tests = [each for each in request.session.items if each.path == request.path]
        modules = dict.fromkeys(each.callspec.params["name"] for each in tests)
        with mock.patch.dict(os.environ, WANDB_MODE="offline", WANDB_ERROR_REPORTING="false"):
            yield subjects_for(modules, tmp_path_factory.mktemp("subjects"))

    @pytest.fixture(scope="module")
    @staticmethod
    def on_two_ranks(subjects):
        wanted = {(each, way): None for n, each in subjects.items() for way in strategies_for(n)}
        jobs = [Job.of(*each) for each in wanted]
        # Nothing of this file is sent, or each rank would import all the kits' libraries.
        ranks = on_ranks(2, list, map(Job.run, jobs), timeout=1800)
        return dict(zip(wanted, zip(*ranks, strict=True), strict=True))

    def test_a_stopped_and_resumed_run_is_bit_identical(self, name, subjects):
        assert_passed(check_repeat(subjects[name]))
        assert_passed(check_resume(subjects[name]), may_skip=name == "no_checkpoint")

    def test_a_split_batch_gives_what_a_whole_one_does(self, name, subjects):
        subject = subjects[name]
        if subject.first._experiment.whole_batch:
            with pytest.raises(ModmapError, match="can't be accumulated"):
                subject.assemble("refused", IN_PIECES).run()
            return
        assert_same_to_rounding(check_split(subject), subject)
        if subject.calming:  # With its BatchNorm or mixing at work, it must still train.
            tape = subject.train(subject.assemble(f"as-it-is-{name}", IN_PIECES))
            others = {place.kind for place in subject.tape.entries} - {"first weights", "rate"}
            fault = tape.error or first_difference(subject.tape, tape, ignored=others)
            assert not fault, fault

    def test_two_ranks_give_what_one_does_and_resume_bit_identically(
        self, name, subjects, on_two_ranks
    ):
        subject = subjects[name]
        by_ddp = on_two_ranks[subject, "ddp"][0].undisturbed
        for strategy in strategies_for(name):
            outcomes = on_two_ranks[subject, strategy]
            assert all(each.stopped for each in outcomes), outcomes[0].following.error
            assert_same_to_rounding(judge_ranks(subject, outcomes, strategy), subject)
            difference = first_difference(by_ddp, outcomes[0].undisturbed, TIGHT)
            assert difference is None, difference

    def test_the_saved_run_loads_with_its_final_weights_and_score(self, name, subjects):
        folder = subjects[name].first.folder
        weights, model = load_file(folder / "model.safetensors"), load_run(folder).model
        torch.testing.assert_close(dict(model.state_dict()), weights, rtol=0, atol=0)
        assert_passed(check_saved(subjects[name]), may_skip=name == "no_test")
