"""A run with a traced forward pass ends as an eager one does, or says why it wasn't traced."""

import functools
import logging
import random
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import TensorDataset

from tests.engine.kit import Drawn, assemble, train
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
    given,
    notes,
    used,
    why_not,
)
from tests.speed.test_plan import global_settings
from trainer.speed import comparing, kernels, rewrites, tracing
from trainer.speed.trials import Budget, Candidate, Trials

pytestmark = pytest.mark.usefixtures("trials")
either_plan = pytest.mark.parametrize("speed", [AUTO, EVERYTHING], ids=["auto", "everything"])
OF_CONVOLUTIONS = {f"rewrites.{n}" for n in ("channels_last", "pool_first", "first_convolution")}


def linear():
    return nn.Linear(4, 3)


def as_if_off(speed, data=ROWS, forward=cross_entropy, model=linear, **options):
    runs = [train(data, forward, s, model=model, **{**OPTIONS, **options}) for s in (speed, OFF)]
    assert_same_run(*runs, tolerance=2e-5)
    return runs[0]


@either_plan
def test_a_model_that_views_a_convolutions_output_is_rewritten(speed):
    run = as_if_off(speed, {"train": IMAGES, "test": IMAGES}, "classification", ConvNet)
    assert used(run) >= {"trace", *OF_CONVOLUTIONS}


def test_the_rule_and_the_rewrite_for_channels_last_are_noted_apart():
    def model():
        return nn.Sequential(nn.Conv2d(1, 4, 3), nn.Conv2d(4, 4, 3), nn.Flatten(), nn.Linear(16, 3))

    run = as_if_off(EVERYTHING, IMAGES, model=model)
    assert "channels_last" in used(run)
    assert "rewrites.channels_last" in notes(run)


class Counting(nn.Linear):
    calls = 0

    def forward(self, inputs):
        self.calls += 1
        return super().forward(inputs) / self.calls


def by_step(self, model, batch):
    return cross_entropy(self, model, batch) / (1 + self.step)


def dropping(self, model, batch):
    return cross_entropy(self, model, batch) * (2 if random.random() < 0.5 else 1)


def deciding(self, model, batch):
    loss = cross_entropy(self, model, batch)
    return loss / 2 if loss.item() > 1.1 else loss


@either_plan
@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"forward": by_step}, "reads self.step"),
        ({"model": lambda: Counting(4, 3)}, "changes Python objects"),
        ({"forward": dropping}, "can't be traced"),
        ({"forward": deciding}, "can't be traced"),
    ],
    ids=["step", "counter", "random", "item"],
)
def test_a_pass_with_python_state_or_decisions_stays_eager(speed, options, reason):
    assert reason in why_not(as_if_off(speed, **options), "trace")


def test_numbers_that_the_pass_reads_or_draws_stay_live():
    def forward(self, model, batch):
        scale = batch[0].abs().max().item() * random.uniform(0, 1) * torch.rand(())
        return cross_entropy(self, model, batch) * scale

    assert "trace" in used(as_if_off(EVERYTHING, forward=forward))


def test_numpys_numbers_still_come_from_numpy():
    def forward(self, model, batch):
        is_rare = torch.from_numpy(np.random.rand(1)) < 0.1
        return cross_entropy(self, model, batch) * (1 + is_rare.sum())

    assert why_not(as_if_off(EVERYTHING, forward=forward, num_steps=20), "trace")


def test_a_pass_that_checkpoints_its_own_activations_stays_eager():
    def forward(self, model, batch):
        return checkpoint(model, batch[0], use_reentrant=False).square().mean()

    assert "run again" in why_not(as_if_off(EVERYTHING, forward=forward), "trace")


def test_a_generator_of_the_models_own_is_not_advanced_by_trials():
    def model():
        made = linear()
        made.generator = torch.Generator().manual_seed(1)
        return made

    def forward(self, model, batch):
        return cross_entropy(self, model, batch) * torch.rand((), generator=model.generator)

    as_if_off(AUTO, forward=forward, model=model)


@either_plan
def test_a_flag_that_changes_later_ends_the_trace_with_a_warning(speed, caplog):
    def fun_per_iter_b4RunNet(self, epoch, epoch_iter):
        self.model.scale = 1.0 if self.step < 6 else 3.0

    def forward(self, model, batch):
        return cross_entropy(self, model, batch) * model.scale

    run = as_if_off(
        speed, forward=forward, methods={"fun_per_iter_b4RunNet": fun_per_iter_b4RunNet}
    )
    assert "has changed" in why_not(run, "trace")
    assert caplog.text.count("leaves out trace") == 1


class Noisy(TensorDataset):
    def __getitem__(self, index):
        inputs, label = super().__getitem__(index)
        return inputs + torch.randn(4), label


@either_plan
def test_noise_that_the_data_set_adds_reaches_the_trace(speed):
    run = as_if_off(speed, Noisy(*ROWS.tensors))
    assert "trace" in used(run)
    assert "runs code" in why_not(run, "resident_data")


@pytest.mark.parametrize("speed", [AUTO, given(cuda_graph=True)], ids=["auto", "given"])
def test_trials_leave_no_trace_in_weights_buffers_optimizer_or_random_state(speed, monkeypatch):
    def run(speed):
        drawn = []

        class Drawing:
            def on_step(self, trainer):
                drawn.append((torch.rand(1).item(), random.random()))

        def forward(self, model, batch):
            batch[0].mul_(2)
            return cross_entropy(self, model, batch)

        options = {**OPTIONS, "optimizer": {"name": "torch.optim:Adam", "foreach": False}}
        trainer = assemble(IMAGES, forward, speed, model=lambda: ConvNet(0.3), **options)
        trainer.run(watchers=[Drawing()])
        gradients = [each.grad for each in trainer.model.parameters()]
        return trainer, (drawn, gradients, trainer.optimizer.state_dict()["state"])

    # Every candidate is tried, and then the plain graph is taken, which has the eager bits.
    choose = Trials.fastest
    monkeypatch.setattr(Trials, "fastest", lambda *a: choose(*a) and Candidate())
    (traced, left), (eager, expected) = run(speed), run(OFF)
    assert "trace" in used(traced)
    assert speed != AUTO or "ms a pass" in why_not(traced, "rewrites.dropout_by_bits")
    assert_same_run(traced, eager)
    torch.testing.assert_close(left, expected, rtol=0, atol=0)


@pytest.fixture
def traces(monkeypatch):
    made, backend = [], tracing.Trace._backend
    monkeypatch.setattr(tracing.Trace, "_backend", lambda *a, **k: made.append(1) or backend(*a))
    return made


def of_lengths(length_of_step):
    return Drawn(40, lambda i: (torch.randn(length_of_step(i // 4), 4), i % 3))


def pooled(self, model, batch):
    return nn.functional.cross_entropy(model(batch[0]).mean(1), batch[1])


@either_plan
def test_batches_of_varying_length_are_traced_once_at_most(speed, traces):
    run = as_if_off(speed, of_lengths(lambda step: 1 + step), pooled)
    assert len(traces) == (speed != AUTO)
    assert speed != AUTO or "vary in shape" in why_not(run, "trace")


def test_the_choice_waits_when_its_step_is_an_epochs_short_last_one(traces):
    run = as_if_off(AUTO, global_batch_size=8)
    assert notes(run)["trace"]["from_step"] == 4
    assert len(traces) == 1


def test_a_batch_of_slices_that_holds_a_tensor_twice_keeps_its_trace():
    def gen_input_builder_fun(self, dataset, is_train):
        def collate(samples):
            inputs = torch.stack([each[0] for each in samples]).repeat(1, 2)[:, 1:5]
            return inputs, inputs

        return collate

    def forward(self, model, batch):
        return (model(batch[0]) - batch[1][:, :3]).square().mean()

    methods = {"gen_input_builder_fun": gen_input_builder_fun}
    assert "trace" in used(as_if_off(AUTO, forward=forward, methods=methods))


@either_plan
def test_without_a_compiler_the_run_says_so_once(speed, monkeypatch, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(Budget, "check_compiling", lambda *_: None)
    run = as_if_off(speed if speed == AUTO else everything(compile=True))
    assert "no C++ compiler" in why_not(run, "compile")
    assert caplog.text.count("no C++ compiler") == 1


@either_plan
def test_a_traced_run_leaves_no_global_setting_changed(speed):
    def settings():
        kept = torch._dynamo.config.get_config_copy(), torch._functorch.config.get_config_copy()
        return global_settings(), kept, logging.root.manager.disable, list(warnings.filters)

    first = train(IMAGES, cross_entropy, OFF, model=ConvNet, **OPTIONS)
    before = settings()
    assert "trace" in used(train(IMAGES, cross_entropy, speed, model=ConvNet, **OPTIONS))
    assert settings() == before
    assert_same_run(train(IMAGES, cross_entropy, OFF, model=ConvNet, **OPTIONS), first)


class WrongBackwards(torch.autograd.Function):
    forward = staticmethod(lambda context, inputs: inputs.clone())
    backward = staticmethod(lambda context, gradient: gradient * 1.003)


def forgetful(images, statistics, *rest, kernel=kernels.normed_pool):
    return kernel(images, [each.clone() for each in statistics], *rest)


@pytest.mark.parametrize(
    ("wrong", "reason"),
    [
        (lambda *a, kernel=kernels.normed_pool: kernel(*a) * 1.01, "outputs differ"),
        (
            lambda *a, kernel=kernels.normed_pool: WrongBackwards.apply(kernel(*a)),
            "gradients differ",
        ),
        (forgetful, "buffers differ"),
        (lambda *a, kernel=kernels.normed_pool: kernel(*a) * torch.nan, "aren't finite"),
        (lambda *a: 1 / 0, "it failed: division by zero"),
    ],
    ids=["output", "gradient", "buffer", "nan", "error"],
)
def test_a_wrong_rewrite_is_refused(wrong, reason, monkeypatch):
    monkeypatch.setattr(kernels, "normed_pool", wrong)
    run = as_if_off(given(rewrites=["pool_first"]), IMAGES, model=lambda: ConvNet(0.2), num_steps=3)
    assert reason in why_not(run, "rewrites.pool_first")


def test_a_fault_in_the_trials_themselves_only_leaves_the_trace_out(monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("no room")

    monkeypatch.setitem(rewrites.REWRITES, "pool_first", full)
    monkeypatch.setattr(comparing.Comparison, "seconds", full)
    assert "no room" in why_not(as_if_off(AUTO, IMAGES, model=ConvNet), "trace")


def test_a_program_that_fails_later_gives_way_to_the_eager_pass(monkeypatch):
    kernel, calls = kernels.first_convolution, iter(range(3))
    monkeypatch.setattr(kernels, "first_convolution", lambda *a: [next(calls), kernel(*a)][1])
    run = as_if_off(given(rewrites=["channels_last", "first_convolution"]), IMAGES, model=ConvNet)
    assert "it failed" in why_not(run, "trace")


def test_a_write_through_a_view_that_the_trial_batch_does_not_show_is_kept():
    class Capping(ConvNet):
        def forward(self, images):
            features = self.features(images) * 1
            features.view(len(images), -1).clamp_(max=images.amax().exp() + 1)
            return self.head(features.flatten(1))

    images = torch.cat([IMAGES.tensors[0][:4] + 5, IMAGES.tensors[0][4:] - 9])
    run = as_if_off(
        EVERYTHING, TensorDataset(images, IMAGES.tensors[1]), model=Capping, num_steps=3
    )
    assert "nothing to act on" in why_not(run, "rewrites.channels_last")


def test_an_update_that_wraps_the_standard_one_has_its_own_gradients_clipped():
    def gen_param_update_builder_fun(self, model, optimizer):
        standard = self.replaced("gen_param_update_builder_fun")(model, optimizer)

        @functools.wraps(standard)
        def update(step):
            model.w.grad *= 100
            standard(step)

        return update

    methods = {"gen_param_update_builder_fun": gen_param_update_builder_fun}
    run = train(ROWS, update={"name": "standard", "clip_norm": 2.0}, methods=methods)
    assert run.model.w.item() == pytest.approx(-2)


def test_batch_norm_with_a_cumulative_average_keeps_it():
    def model():
        made = ConvNet()
        made.norm.momentum = None
        return made

    as_if_off(EVERYTHING, IMAGES, model=model)
