"""Each plan gives what `speed: off` gives, to rounding."""

import random

import pytest
import torch
from torch import nn
from torch.utils.data import Subset, TensorDataset

from tests.engine.kit import assert_same_weights, labelled, sgd, train

EVERYTHING = (
    "{resident_data: true, fused_optimizer: true, channels_last: true, keep_freed_memory: true, "
    "num_workers: 1}"
)
IMAGES = labelled(10, (3, 6, 6))


def assert_every_plan_agrees(data, model, forward="classification", tolerance=1e-5, **options):
    options = {"optimizer": sgd(0.05, momentum=0.9), "global_batch_size": 4, **options}
    splits = {"train": data, "test": data}
    off, *others = (
        train(splits, forward, f"runtime.speed={speed}", model=model, shuffle=True, **options)
        for speed in ("off", "auto", EVERYTHING)
    )
    for other in others:
        assert_same_weights(other.model, off.model, tolerance)
        assert other.metrics == pytest.approx(off.metrics, abs=tolerance)


def convolution():
    return nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU())


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.features, self.more, self.head = convolution(), nn.Conv2d(4, 2, 3), nn.Linear(8, 3)

    def forward(self, images):
        features = self.features(images)
        scale = features.view(len(images), -1).max().item()
        return self.head(self.more(features / scale).view(len(images), -1))


class Promising(nn.Module):
    supports_channels_last = True

    def __init__(self):
        super().__init__()
        self.convolution, self.head = nn.Conv2d(3, 4, 3), nn.Linear(64, 3)

    def forward(self, images):
        return self.head(self.convolution(images).flatten(1))


class ViewingChild(Promising):
    def forward(self, images):
        return self.head(self.convolution(images).view(len(images), -1))


def hooked():
    model = nn.Sequential(convolution(), nn.Linear(64, 3))
    model[0][0].register_forward_hook(lambda _, __, out: out.view(len(out), -1).view(out.shape))
    model[0].register_forward_hook(lambda _, __, out: out.view(len(out), -1))
    return model


def plain():
    return nn.Sequential(convolution(), nn.Flatten(), nn.Linear(64, 3))


@pytest.mark.parametrize("model", [Viewing, Promising, ViewingChild, hooked, plain])
def test_a_convolutional_model_may_view_its_activations_or_read_them(model):
    assert_every_plan_agrees(IMAGES, model)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_model_trains():
    assert_every_plan_agrees(IMAGES, lambda: torch.jit.script(plain()))


def test_python_state_in_the_model_and_the_forward_pass_is_live():
    class Counting(nn.Linear):
        calls = 0

        def forward(self, inputs):
            self.calls += 1
            return super().forward(inputs) * (self.calls if random.random() < 0.5 else 1)

    def forward(self, model, batch):
        return model(batch[0]).square().mean() / (1 + self.step)

    assert_every_plan_agrees(labelled(10), lambda: Counting(4, 1), forward, optimizer=sgd(0.01))


class Noisy(TensorDataset):
    def __getitem__(self, index):
        inputs, label = super().__getitem__(index)
        return inputs + torch.randn(4), label


def test_a_tensor_data_set_that_adds_noise_is_not_frozen():
    data, seen = Noisy(torch.zeros(1, 4), torch.zeros(1, dtype=torch.int64)), set()

    def forward(self, model, batch):
        seen.add(batch[0].sum().item())
        return model.w * 1

    train(data, forward, num_epochs=3)
    assert len(seen) == 3
    noisy = Noisy(*labelled(10).tensors)
    for each in (noisy, Subset(noisy, [1, 3, 5])):
        assert_every_plan_agrees(each, lambda: nn.Linear(4, 3), num_epochs=2)


def test_subsets_of_subsets_and_overlapping_windows_give_their_own_rows():
    windows = TensorDataset(torch.randn(13).unfold(0, 4, 1), labelled(10).tensors[1])
    data = Subset(Subset(windows, [9, -2, 4, 2, 0, 5]), [5, 1, -3, 0, 1])
    assert_every_plan_agrees(data, lambda: nn.Linear(4, 3))


def test_resident_data_shows_what_a_hook_did_to_it():
    data = TensorDataset(torch.ones(2))

    def fun_per_epoch_b4RunNet(self, epoch):
        data.tensors = (torch.full((2,), 10.0**epoch),)

    run = train(
        data,
        lambda self, model, batch: model.w * batch[0].mean(),
        methods={"fun_per_epoch_b4RunNet": fun_per_epoch_b4RunNet},
        num_epochs=3,
    )
    assert run.model.w.item() == -111


@pytest.mark.parametrize(
    "optimizer",
    [
        {"name": "adam", "weight_decay": 0.1},
        {"name": "adamw/no_decay", "lr": 0.01},
        {"name": "torch.optim:AdamW", "amsgrad": True, "maximize": True},
        sgd(0.05, momentum=0.9, nesterov=True, weight_decay=0.1),
        sgd(0.05, momentum=0.9, dampening=0.5),
    ],
)
def test_a_fused_optimizer_takes_the_same_steps(optimizer):
    assert_every_plan_agrees(IMAGES, plain, optimizer=optimizer)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_gradient_that_a_stage_laid_out_transposed_is_read_in_order(optimizer):
    def builder(self, model, optimizer):
        def update(step):
            model.weight.grad = model.weight.grad.T.contiguous().T
            optimizer.step()

        return update

    options = {"optimizer": optimizer, "update": builder}
    assert_every_plan_agrees(labelled(10), lambda: nn.Linear(4, 3), **options)


def test_batch_norm_dropout_and_adam_bear_no_trace_of_choosing_a_plan():
    def run(speed):
        noise = []

        def forward(self, model, batch):
            noise.append(torch.rand(()).item())
            return nn.functional.cross_entropy(model(batch[0]), batch[1])

        trainer = train(
            IMAGES,
            forward,
            f"runtime.speed={speed}",
            model=lambda: nn.Sequential(
                convolution(), nn.Flatten(), nn.Dropout(), nn.Linear(64, 3)
            ),
            optimizer="adam",
            global_batch_size=4,
        )
        return noise, trainer.model.state_dict(), trainer.optimizer.state_dict()["state"]

    off = run("off")
    assert len(off[0]) == off[1]["0.1.num_batches_tracked"] == off[2][0]["step"] == 3
    for speed in ("auto", EVERYTHING):
        torch.testing.assert_close(run(speed), off, rtol=1e-4, atol=1e-5)
