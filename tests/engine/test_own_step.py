"""A `run_training_net` of the user's own, made from the public pieces."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import softplus
from torch.utils.data import TensorDataset

from tests.engine.kit import (
    assert_same_weights,
    column,
    ids,
    labelled,
    logged,
    loss_is_w,
    train,
    train_with_a_stop,
)
from trainer import TrainingError


class Gan(nn.Module):
    def __init__(self):
        super().__init__()
        self.maker = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 4))
        self.critic = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))

    def critic_loss(self, batch):
        real, noise = batch
        return (softplus(-self.critic(real)) + softplus(self.critic(self.maker(noise)))).mean()

    def maker_loss(self, batch):
        return softplus(-self.critic(self.maker(batch[1]))).mean()


def optimizers(self, model):
    return {
        name: torch.optim.SGD(part.parameters(), 0.1, 0.5) for name, part in model.named_children()
    }


def run_training_net(self, batches):
    for name in ("critic", "maker"):
        part, loss = getattr(self.model, name), getattr(self.model, f"{name}_loss")
        self.compute_gradients(batches, loss, parameters=part.parameters(), name=f"{name}_loss")
        self.clip_gradients(0.3)
        self.optimizer[name].step()


PAIRS = TensorDataset(labelled(10).tensors[0], labelled(10, (2,), seed=1).tensors[0])
GAN = {
    "optimizer": optimizers,
    "methods": {"run_training_net": run_training_net},
    "global_batch_size": 4,
    "num_epochs": 2,
}


@pytest.mark.parametrize("micro", [None, 3])
def test_a_gan_ends_as_a_plain_loop_does(micro):
    plain = Gan()
    run = train(PAIRS, model=lambda: copy.deepcopy(plain), batch_per_device=micro, **GAN)
    by_name, losses = optimizers(None, plain), {}
    for start in (0, 4, 8) * 2:
        for name in ("critic", "maker"):
            plain.zero_grad()
            loss = getattr(plain, f"{name}_loss")(PAIRS[start : start + 4])
            loss.backward()
            nn.utils.clip_grad_norm_(getattr(plain, name).parameters(), 0.3)
            by_name[name].step()
            losses[f"train_{name}_loss"] = loss.item()
    assert_same_weights(run.model, plain)
    assert {name: run.metrics[name] for name in losses} == pytest.approx(losses)


def test_a_gan_that_draws_its_own_noise_resumes_bit_for_bit():
    class Drawing(Gan):
        def maker_loss(self, batch):
            return super().maker_loss([None, torch.randn_like(batch[1])])

    expected = train(PAIRS, model=Drawing, **GAN)
    assert_same_weights(train_with_a_stop(2, PAIRS, model=Drawing, **GAN).model, expected.model, 0)


def with_step(step, data=None, forward=loss_is_w, **options):
    return train(data or ids(1), forward, methods={"run_training_net": step}, **options)


def test_a_step_may_change_its_batches_and_log_the_loss_that_it_gets():
    def step(self, batches):
        doubled = [[2 * batch[0]] for batch in batches]
        self.log(mean=self.compute_gradients(doubled, name=None), half=torch.tensor(0.5))
        self.update_parameters()

    def forward(self, model, batch):
        return (model.w + 1) * batch[0].mean()

    run = with_step(step, column(1, 1, 4), forward, global_batch_size=3, batch_per_device=2)
    assert run.model.w.item() == pytest.approx(-4)
    assert run.metrics == {"mean": 4, "half": 0.5, "lr": 1}


def test_a_parameter_that_is_named_twice_is_scaled_once():
    def step(self, batches):
        twice = [self.model.w] * 2
        self.compute_gradients(batches, parameters=twice)
        self.log(norm=self.clip_gradients(0.5, twice))
        self.update_parameters()

    def forward(self, model, batch):
        return {"loss": model.w * 1, "weight": 4}

    run = with_step(step, ids(2), forward, global_batch_size=2, batch_per_device=1)
    assert (run.metrics["norm"], run.model.w.item()) == pytest.approx((1, -0.5), abs=1e-5)


def test_a_part_that_is_frozen_for_now_gets_no_gradient():
    def step(self, batches):
        self.compute_gradients(batches, parameters=[] if self.step == 1 else None)
        self.update_parameters()

    assert logged(with_step(step, num_steps=4), "train_loss") == {1: 0, 2: -1, 3: -1, 4: -2}


def test_evaluating_within_a_step_leaves_modes_and_generators_as_they_were():
    def step(self, batches):
        before = torch.get_rng_state()
        with self.evaluating():
            torch.rand(3)
            self.log(inside=[self.model.training, torch.is_grad_enabled()])
        self.log(after=[self.model.training, torch.equal(before, torch.get_rng_state())])

    assert with_step(step).metrics == {"inside": [False, False], "after": [True, True]}


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda self, batches: self.compute_gradients(batches * 2), "one batch for each"),
        (lambda self, batches: self.log(step=3), "the log's own key"),
    ],
)
def test_a_misused_piece_says_so(step, message):
    with pytest.raises(TrainingError, match=message):
        with_step(step)
