import copy

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.engine.kit import assert_same_weights, column, labelled, logged, sgd, train
from trainer.engine.precision import LossScale, resolve_precision


@pytest.mark.parametrize(
    ("overrides", "dtype"),
    [
        ([], torch.float32),
        (["runtime.precision=bf16"], torch.bfloat16),
        (["runtime.precision=fp16"], torch.float16),
    ],
)
def test_the_forward_pass_runs_in_the_precision_asked_for_and_nothing_else_does(overrides, dtype):
    seen, outside = set(), set()

    def forward(self, model, batch):
        scores = self.call_model(model, batch[0])  # Within the core's own autocast.
        seen.add(scores.dtype)
        return functional.cross_entropy(scores, batch[1])

    def fun_per_iter_aftRunNet(self, epoch, epoch_iter):
        outside.add(self.model(torch.ones(1, 4)).dtype)
        seen.add(self.call_model(self.model, torch.ones(1, 4)).dtype)

    run = train(
        {"train": labelled(4), "test": labelled(4)},
        forward,
        *overrides,
        model=lambda: nn.Linear(4, 3),
        methods={"fun_per_iter_aftRunNet": fun_per_iter_aftRunNet},
    )
    assert (seen, outside) == ({dtype}, {torch.float32})
    assert run.model.weight.dtype == torch.float32
    assert not torch.is_autocast_enabled("cpu")


def test_bf16_is_a_plain_loop_under_autocast():
    plain, data = nn.Linear(4, 3), labelled(8)
    run = train(
        data,
        "classification",
        "runtime.precision=bf16",
        model=lambda: copy.deepcopy(plain),
        num_epochs=2,
    )
    for _ in range(2):
        plain.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = functional.cross_entropy(plain(data.tensors[0]), data.tensors[1])
        loss.backward()
        torch.optim.SGD(plain.parameters(), 1).step()
    assert_same_weights(run.model, plain)


@pytest.mark.parametrize(("capabilities", "chosen"), [({"amx_bf16": True}, "bf16"), ({}, "fp32")])
def test_mixed_is_bf16_only_where_the_hardware_has_it(monkeypatch, capabilities, chosen):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert resolve_precision("mixed", torch.device("cpu")) == chosen
    assert resolve_precision("fp32", torch.device("cpu")) == "fp32"


@pytest.mark.usefixtures("either_weight_path")
def test_an_overflow_is_tried_again_and_advances_neither_optimizer_nor_schedule():
    attempts = []

    def forward(self, model, batch):
        attempts.append((self.step, batch[0].item()))
        # At the first scale, 2**16, fp16 holds a gradient of 0.25 but not one of 1.
        return model.w.half().float() * batch[0].mean()

    def builder(self, model, optimizer):
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        return lambda step: (optimizer.step(), self.schedule.step())

    run = train(
        column(0.25, 1, 0.5, 0.25),
        forward,
        "runtime.precision=fp16",
        update=builder,
        global_batch_size=1,
    )
    assert attempts == [(0, 0.25), (1, 1), (1, 1), (2, 0.5), (3, 0.25)]
    assert run.schedule.last_epoch == run.step == 4
    assert logged(run, "lr") == {1: 1, 2: 0.5, 3: 0.25, 4: 0.125}
    assert run.model.w.item() == -(0.25 + 0.5 + 0.125 + 0.25 * 0.125)


def test_an_attempt_that_overflowed_leaves_no_trace_in_buffers_or_dropout():
    masks = []

    def forward(self, model, batch):
        masks.append(functional.dropout(torch.ones(64)))
        return model(batch[0]).float().square().mean() * 100

    run = train(
        labelled(8),
        forward,
        "runtime.precision=fp16",
        model=lambda: nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 2)),
        optimizer=sgd(0.001),
    )
    assert len(masks) > 1
    assert all(torch.equal(mask, masks[0]) for mask in masks)
    assert run.model[0].num_batches_tracked == 1


def test_the_loss_scale_doubles_after_a_calm_stretch_that_spans_a_resume():
    scale, resumed = LossScale(), LossScale()
    scale.lower()
    for _ in range(1999):
        scale.note_success()
    resumed.load_state_dict(scale.state_dict())
    assert resumed.value == 2**15
    resumed.note_success()
    assert resumed.value == 2**16
