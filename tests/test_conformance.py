"""Every built-in goes through `modmap verify`'s checks. A new one is covered by being there."""

import os
import shutil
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
from trainer.studies.verify.subject import Subject
from trainer.studies.verify.tape import Tolerance, first_difference
from trainer.studies.verify.two_ranks import Job

# A rendezvous does nothing until a launcher has started ranks: tests/hosts has its checks.
KINDS = {n: each.kind.name for n, each in built_in_map().items() if each.kind.name != "rendezvous"}
#: The kinds that can touch a parameter, and so a shard of one.
MEET_SHARDS = ("model", "forward", "optimizer", "update", "output", "algorithm", "callback")
#: These models are too small for rounding to flip a ReLU.
TIGHT = Tolerance(numbers=1e-4, gradients=1e-3)
IN_PIECES = ["epoch_iter.batch_per_device=3"]

every_built_in = pytest.mark.parametrize("name", KINDS)


@pytest.fixture(scope="module")
def subjects(tmp_path_factory):
    """For each module, the first experiment that it accepts."""
    home = tmp_path_factory.mktemp("subjects")
    candidates = experiments(home)
    with mock.patch.dict(os.environ, WANDB_MODE="offline", WANDB_ERROR_REPORTING="false"):
        yield {n: first_accepted(candidates, kind, n, home / n) for n, kind in KINDS.items()}


def first_accepted(candidates, kind, name, folder):
    refusals = []
    for candidate in sorted(candidates, key=lambda opts: not names(opts, kind, name)):
        if opts := with_module(candidate, kind, name):
            try:
                subject = Subject(opts, [], folder, keeps_outputs=True)
            except ModmapError as refusal:
                refusals.append(str(refusal))
                shutil.rmtree(folder, ignore_errors=True)
            else:
                subject.stops, subject.tolerance = [1, 4, 6], TIGHT
                return subject
    raise AssertionError(f"{name} suits none of the experiments: {refusals}")


def strategies_for(name):
    return ("ddp", "fsdp") if KINDS[name] in MEET_SHARDS else ("ddp",)


def on_each_rank(jobs):
    return {key: job.run() for key, job in jobs.items()}


@pytest.fixture(scope="module")
def on_two_ranks(subjects):
    jobs = {
        (name, strategy): Job.of(subject, strategy)
        for name, subject in subjects.items()
        for strategy in strategies_for(name)
    }
    ranks = on_ranks(2, on_each_rank, jobs, timeout=1800)
    return {key: [outcomes[key] for outcomes in ranks] for key in jobs}


def assert_passed(finding, may_skip=False):
    assert finding.status == "passed" or (may_skip and finding.status == "skipped"), finding


def assert_same_to_rounding(finding, subject):
    """Only a GAN, whose noise depends on the layout, is excused."""
    is_gan = names(subject.opts, "forward", "adversarial")
    assert_passed(finding, may_skip=is_gan)
    assert not subject.steady.error and (is_gan or not subject.steady.allowances)


@every_built_in
def test_a_stopped_and_resumed_run_is_bit_identical(name, subjects):
    assert_passed(check_repeat(subjects[name]))
    assert_passed(check_resume(subjects[name]), may_skip=name == "no_checkpoint")


@every_built_in
def test_a_split_batch_gives_what_a_whole_one_does(name, subjects):
    subject = subjects[name]
    if subject.first._experiment.whole_batch:
        with pytest.raises(ModmapError, match="can't be accumulated"):
            subject.assemble("refused", IN_PIECES).run()
        return
    assert_same_to_rounding(check_split(subject), subject)
    if subject.calming:  # With its BatchNorm or mixing at work, it must still train.
        tape = subject.train(subject.assemble("as-it-is", IN_PIECES))
        others = {place.kind for place in subject.tape.entries} - {"first weights", "rate"}
        assert not tape.error and not first_difference(subject.tape, tape, ignored=others)


@every_built_in
def test_two_ranks_give_what_one_does_and_resume_bit_identically(name, subjects, on_two_ranks):
    subject, by_ddp = subjects[name], on_two_ranks[name, "ddp"][0].undisturbed
    for strategy in strategies_for(name):
        outcomes = on_two_ranks[name, strategy]
        assert all(each.stopped for each in outcomes), outcomes[0].following.error
        assert_same_to_rounding(judge_ranks(subject, outcomes, strategy), subject)
        assert first_difference(by_ddp, outcomes[0].undisturbed, TIGHT) is None


@every_built_in
def test_the_saved_run_loads_with_its_final_weights_and_score(name, subjects):
    folder = subjects[name].first.folder
    weights = load_file(folder / "model.safetensors")
    torch.testing.assert_close(dict(load_run(folder).model.state_dict()), weights, rtol=0, atol=0)
    assert_passed(check_saved(subjects[name]), may_skip=name == "no_test")
