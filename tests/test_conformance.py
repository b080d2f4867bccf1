"""Every built-in goes through the same paired checks. A new one is covered by being there."""

import os
import shutil
from unittest import mock

import pytest
import torch

from module_maps.algorithms._mixing import Mixing
from tests.conformance import experiments, names, train, with_module
from tests.ranks import on_ranks
from trainer import ModmapError, get_algorithm_registry, getModule, load_run
from trainer.assembly.built_in import built_in_map

# A rendezvous does nothing until a launcher has started ranks: tests/hosts has its checks.
KINDS = {n: each.kind.name for n, each in built_in_map().items() if each.kind.name != "rendezvous"}
#: The kinds that can touch a parameter, and so a shard of one.
MEET_SHARDS = ("model", "forward", "optimizer", "update", "output", "algorithm", "callback")

every_built_in = pytest.mark.parametrize("name", KINDS)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """For each module: the first experiment that it accepts, its folder, and its outcome."""
    home, found = tmp_path_factory.mktemp("plain"), {}
    candidates = experiments(home)
    with mock.patch.dict(os.environ, WANDB_MODE="offline", WANDB_ERROR_REPORTING="false"):
        for name, kind in KINDS.items():
            found[name] = first_accepted(candidates, kind, name, home / name)
        yield found


def first_accepted(candidates, kind, name, folder):
    refusals = []
    for candidate in sorted(candidates, key=lambda opts: not names(opts, kind, name)):
        if opts := with_module(candidate, kind, name):
            try:
                return opts, folder, train(opts, folder)
            except ModmapError as refusal:
                refusals.append(str(refusal))
                shutil.rmtree(folder, ignore_errors=True)
    raise AssertionError(f"{name} suits none of the experiments: {refusals}")


def strategies_for(name):
    return ("ddp", "fsdp") if KINDS[name] in MEET_SHARDS else ("ddp",)


def on_each_rank(all_opts, home):
    outcomes = {}
    for name, opts in all_opts.items():
        for strategy in strategies_for(name):
            chosen = f"distributed.strategy={strategy}"
            outcomes[name, strategy] = (
                train(opts, home / f"{name}-{strategy}", chosen),
                train(opts, home / f"{name}-{strategy}-stopped", chosen, stop_at=[5]),
            )
    return outcomes


@pytest.fixture(scope="module")
def on_two_ranks(plain, tmp_path_factory):
    all_opts = {name: opts for name, (opts, *_) in plain.items()}
    return on_ranks(2, on_each_rank, all_opts, tmp_path_factory.mktemp("ranks"), timeout=900)[0]


def depends_on_the_batch(name, folder):
    """Where the same weights aren't promised for another split of the batch."""
    if KINDS[name] == "algorithm":
        return isinstance(get_algorithm_registry()[name].load().initialize_object(), Mixing)
    return any(isinstance(m, torch.nn.BatchNorm2d) for m in load_run(folder).model.modules())


def assert_identical(outcome, expected):
    torch.testing.assert_close(outcome[0], expected[0], rtol=0, atol=0)
    assert outcome[1] == expected[1]


def assert_close(outcome, expected):
    torch.testing.assert_close(outcome, expected, rtol=1e-4, atol=2e-5)


@every_built_in
def test_a_stopped_and_resumed_run_is_bit_identical(name, plain):
    opts, _, undisturbed = plain[name]
    assert_identical(train(opts, "run", stop_at=[1, 4, 6]), undisturbed)


@every_built_in
def test_a_split_batch_gives_what_a_whole_one_does(name, plain):
    opts, folder, whole = plain[name]
    if getattr(getModule(name), "whole_batch", False):
        with pytest.raises(ModmapError, match="can't be accumulated"):
            train(opts, "run", "epoch_iter.batch_per_device=3")
        return
    split = train(opts, "run", "epoch_iter.batch_per_device=3")
    if depends_on_the_batch(name, folder):
        assert split[0].keys() == whole[0].keys() and split[1]["lr"] == whole[1]["lr"]
    else:
        assert_close(split, whole)


@every_built_in
def test_two_ranks_give_what_one_does_and_resume_bit_identically(name, plain, on_two_ranks):
    _, folder, alone = plain[name]
    for strategy in strategies_for(name):
        undisturbed, resumed = on_two_ranks[name, strategy]
        assert_identical(resumed, undisturbed)
        if not depends_on_the_batch(name, folder):
            assert_close(undisturbed, alone)
        assert_close(undisturbed, on_two_ranks[name, "ddp"][0])


@every_built_in
def test_the_saved_run_loads_with_its_final_weights(name, plain):
    _, folder, (weights, _) = plain[name]
    torch.testing.assert_close(dict(load_run(folder).model.state_dict()), weights, rtol=0, atol=0)
