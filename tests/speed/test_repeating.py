"""A resumed or repeated run takes the same program at each step, and so has the same bits."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.engine.kit import _StopAt, assemble, logged, sgd, train, train_with_a_stop
from tests.speed.kit import (
    AUTO,
    EVERYTHING,
    IMAGES,
    OFF,
    OPTIONS,
    ROWS,
    ConvNet,
    assert_same_run,
    cross_entropy,
    everything,
    notes,
    used,
    why_not,
)
from tests.support import ROOT, write
from trainer import RunStopped
from trainer.speed import tuner
from trainer.speed.trials import Trials

pytestmark = pytest.mark.usefixtures("trials")
#: Three steps an epoch, the last with a micro-batch of another shape.
ACCUMULATING = {**OPTIONS, "global_batch_size": 8, "batch_per_device": 4, "optimizer": "adamw"}


def dropping():
    return ConvNet(0.25)


def run(speed, *overrides, stop=None, **options):
    arguments, options = (IMAGES, cross_entropy, speed, *overrides), {**ACCUMULATING, **options}
    options.setdefault("model", dropping)
    if stop is None:
        return train(*arguments, **options)
    return train_with_a_stop(stop, *arguments, **options)


@pytest.fixture
def tried(monkeypatch):
    calls, fastest = [], Trials.fastest
    monkeypatch.setattr(Trials, "fastest", lambda *a: calls.append(1) or fastest(*a))
    return calls


@pytest.mark.parametrize(
    ("speed", "stops"), [(AUTO, range(2, 6)), (EVERYTHING, (1, 2))], ids=["auto", "everything"]
)
def test_resuming_at_each_step_around_the_choice(speed, stops):
    undisturbed = run(speed)
    assert used(undisturbed) >= {"rewrites.dropout_by_bits", "rewrites.pool_first"}
    for stop in stops:
        resumed = run(speed, stop=stop)
        assert_same_run(resumed, undisturbed)
        assert notes(resumed) == notes(undisturbed)


def test_resuming_around_the_unfreezing_of_a_layer():
    def model():
        made = dropping()
        made.first.requires_grad_(False)
        return made

    def fun_per_iter_aftRunNet(self, epoch, epoch_iter):
        self.model.first.requires_grad_(self.step >= 5)

    options = {"model": model, "methods": {"fun_per_iter_aftRunNet": fun_per_iter_aftRunNet}}
    undisturbed = run(AUTO, **options)
    assert "has changed" in why_not(undisturbed, "trace")
    for stop in (4, 5, 6):
        assert_same_run(run(AUTO, stop=stop, **options), undisturbed)


def test_a_resume_needs_no_cache(tried):
    class Forgetting:
        def on_close(self, trainer):
            shutil.rmtree(os.environ["MODMAP_CACHE"], ignore_errors=True)

    options = {"named": {"forgetting": Forgetting}}
    undisturbed = run(AUTO, "callbacks=[forgetting]", **options)
    assert_same_run(run(AUTO, "callbacks=[forgetting]", stop=4, **options), undisturbed)
    assert len(tried) == 2


def test_a_repeat_skips_the_trials_and_another_layout_has_its_own(tried):
    first = run(AUTO)
    assert_same_run(run(AUTO), first)
    assert len(tried) == 1
    assert "trace" in used(run(AUTO, "epoch_iter.batch_per_device=8"))
    assert len(tried) == 2


def test_a_run_chooses_again_on_another_layout():
    first = run(AUTO, num_steps=4)
    longer = run(AUTO, folder=str(first.folder), batch_per_device=2, num_steps=9)
    assert notes(longer)["trace"]["from_step"] == 7


def test_a_run_that_was_too_short_has_trials_when_it_is_made_longer(monkeypatch):
    monkeypatch.setattr(tuner, "_SHORTEST_RUN", 5)
    first = run(AUTO, num_steps=4)
    assert "no trials" in why_not(first, "trace")
    assert "trace" in used(run(AUTO, folder=str(first.folder), num_steps=9))


def test_a_damaged_cache_is_made_again(tried):
    options = {"model": lambda: torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(36, 3))}
    first = run(AUTO, **options)
    (file,) = Path(os.environ["MODMAP_CACHE"]).glob("plans/*.json")
    unknown = {"candidate": {"rewrites": ["unknown"], "compiles": False}, "reasons": {}}
    for count, damage in enumerate([b'{"cand\xff', b"[1]", json.dumps(unknown).encode()], 2):
        file.write_bytes(damage)
        assert_same_run(run(AUTO, **options), first)
        assert len(tried) == count
    assert json.loads(file.read_text())["candidate"]["rewrites"] == []


@pytest.mark.parametrize("in_the_way", ["plans", "plans/.partial"])
def test_a_cache_that_cannot_be_written_costs_only_the_trials(in_the_way):
    write(Path(os.environ["MODMAP_CACHE"], in_the_way), "")
    assert "trace" in used(run(AUTO))


@pytest.fixture
def plain_kernels():
    """Inductor would start a Python for each vector instruction set, to try it."""
    from torch._inductor import config

    with config.patch({"cpp.vec_isa_ok": False}):
        yield


@pytest.mark.usefixtures("plain_kernels")
def test_a_compiled_run_ends_as_an_eager_one_and_resumes_exactly():
    def in_fp32(self, model, batch):
        with torch.autocast("cpu", enabled=False):  # Which must hold for its gradients too.
            return cross_entropy(self, model, batch)

    options = {**ACCUMULATING, "model": lambda: torch.nn.Linear(4, 3), "optimizer": sgd(0.5)}
    arguments, speed = (ROWS, in_fp32, "runtime.precision=bf16"), everything(compile=True)
    undisturbed = train(*arguments, speed, **options)
    assert "compile" in used(undisturbed)
    assert_same_run(undisturbed, train(*arguments, OFF, **options), tolerance=2e-5)
    resumed = train_with_a_stop(4, *arguments, speed, **options)
    assert "compile" in used(resumed)
    assert_same_run(resumed, undisturbed)


@pytest.mark.usefixtures("plain_kernels")
def test_compiled_dropout_keeps_its_rate_and_follows_the_seed():
    def forward(self, model, batch):
        kept = torch.nn.functional.dropout(batch[0].new_ones(20_000) + model.w * 0, 0.25)
        return {"loss": kept.mean(), "dropped": (kept == 0).float().mean()}

    speed = everything(compile=True)
    first, second = (train(IMAGES, forward, speed, **OPTIONS) for _ in range(2))
    assert used(first) >= {"compile", "rewrites.dropout_by_bits"}
    assert_same_run(first, second)
    shares = list(logged(first, "train_dropped").values())
    assert shares == pytest.approx([0.25] * 8, abs=0.015)
    assert len(set(shares)) > 4


SCRIPT = """
import sys
from tests.engine.kit import train
from tests.speed import kit

options = {**kit.OPTIONS, "optimizer": "adamw", "folder": "short"}
train(kit.IMAGES, "classification", model=kit.ConvNet, **options)
assert "torch._dynamo" not in sys.modules

from tests.speed.test_repeating import AUTO, Trials, run
kit.hurry(setattr, least_gain=0)
del Trials.fastest
run(AUTO, folder="stopped")
run(AUTO, folder="repeated")
"""


def test_in_a_new_process_a_short_run_needs_no_dynamo_and_others_find_their_plans():
    undisturbed = run(AUTO, folder="undisturbed")
    with pytest.raises(RunStopped):
        options = {**ACCUMULATING, "model": dropping, "folder": "stopped"}
        assemble(IMAGES, cross_entropy, AUTO, **options).run(watchers=[_StopAt(4)])
    threads = f"import torch; torch.set_num_threads({torch.get_num_threads()})"
    script = threads + SCRIPT
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "PYTHONHASHSEED": "7"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=300)
    expected = (undisturbed.folder / "model.safetensors").read_bytes()
    for folder in ("stopped", "repeated"):
        assert Path(folder, "model.safetensors").read_bytes() == expected
