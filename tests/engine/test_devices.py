"""The path that a GPU takes. Reading a value on the meta device raises, as a sync would wait."""

import copy
from collections import UserDict
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import TensorDataset

from tests.engine.kit import (
    Drawn,
    assemble,
    assert_same_weights,
    column,
    labelled,
    logged,
    sgd,
    train,
    train_with_a_stop,
)
from trainer import TrainingError
from trainer.distributed.layout import Layout
from trainer.engine.batches import BatchBuilder
from trainer.engine.health import Health

META, ON_GPU = torch.device("meta"), "distributed.num_gpus=1"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


class Enough(Exception):
    pass


class LeaveBeforeTheLog:
    def on_step(self, trainer):
        if trainer.step == 3:
            raise Enough


@pytest.mark.parametrize("micro", [None, 3])
@pytest.mark.parametrize(
    ("model", "forward", "data"),
    [
        ("convnet", "classification", "{name: synthetic, train_size: 16, shape: [1, 8, 8]}"),
        ("gpt", "language_model", "{name: synthetic, train_size: 16, task: tokens, shape: [4]}"),
    ],
)
def test_no_step_reads_a_value_from_the_device(monkeypatch, model, forward, data, micro):
    monkeypatch.setattr("trainer.base.find_layout", lambda settings: Layout(META))
    monkeypatch.setattr("trainer.store.saving.find_broken", lambda model: set())  # In set-up.
    trainer = assemble(
        None,
        forward,
        f"input.input_name_py={data}",
        "runtime.speed={resident_data: true, channels_last: true}",
        "output.log_every_steps=10",
        model=model,
        optimizer=sgd(0.1, momentum=0.9),
        update={"name": "standard", "schedule": "cosine", "clip_norm": 1},
        global_batch_size=4,
        batch_per_device=micro,
    )
    with pytest.raises(Enough):
        trainer.run(watchers=[LeaveBeforeTheLog()])
    assert {parameter.grad.device for parameter in trainer.model.parameters()} == {META}


def test_every_tensor_of_a_batch_is_moved_whatever_holds_it():
    @dataclass(frozen=True)
    class Boxes:
        corners: list

    one = torch.ones(2)
    batch = {"a": (one, "name"), "b": Boxes([one]), "c": UserDict(x=one), "d": pack_sequence([one])}
    moved = BatchBuilder(None, META).finish(batch, 0, np.arange(2))
    tensors = moved["a"][0], moved["b"].corners[0], moved["c"]["x"], moved["d"].data
    assert {tensor.device for tensor in tensors} == {META}
    assert moved["a"][1] == "name"
    assert moved["d"].batch_sizes.is_cpu
    assert batch["b"].corners[0] is batch["c"]["x"] is one


def test_steps_that_are_judged_late_are_still_named():
    health = Health(is_eager=False)
    for step, (loss, weight) in enumerate([(1, 2), (0, 0), (float("nan"), 2), (float("nan"), 2)]):
        health.note(step, *torch.tensor([loss, 1.0, weight], dtype=torch.float64))
    with pytest.raises(TrainingError, match="loss is nan at step 2"):
        health.check()
    assert health.empty_steps == [1]


@needs_gpu
@pytest.mark.parametrize("speed", ["auto", "off"])
def test_a_gpu_trains_as_the_cpu_does(speed):
    start, (inputs, labels) = nn.Linear(4, 3), labelled(14).tensors
    labels[3:8] = -100
    data = TensorDataset(inputs, labels)
    runs = [
        train(
            {"train": data, "test": Drawn(14, data.__getitem__)},
            "classification",
            f"runtime.speed={speed}",
            *overrides,
            model=lambda: copy.deepcopy(start),
            optimizer=sgd(0.1, momentum=0.9),
            update={"name": "standard", "clip_norm": 0.5},
            global_batch_size=4,
            batch_per_device=3,
        )
        for overrides in ([ON_GPU], [])
    ]
    assert runs[0].model.weight.is_cuda
    assert_same_weights(runs[0].model, runs[1].model, 1e-5)
    assert runs[0].metrics == pytest.approx(runs[1].metrics, abs=1e-5)
    assert logged(runs[0], "empty") == {2: True}


@needs_gpu
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_a_gpu_run_with_dropout_resumes_bit_for_bit(precision):
    arguments = labelled(16), "classification", ON_GPU, f"runtime.precision={precision}"
    options = {
        "model": lambda: nn.Sequential(nn.Dropout(), nn.Linear(4, 3)),
        "optimizer": "adamw",
        "global_batch_size": 4,
    }
    resumed = train_with_a_stop(2, *arguments, **options)
    assert_same_weights(resumed.model, train(*arguments, **options).model, 0)


@needs_gpu
def test_a_gpu_step_never_waits_for_the_device():
    class Strict:
        def on_step(self, trainer):
            torch.cuda.set_sync_debug_mode("error" if 2 <= trainer.step < 6 else "default")

    trainer = assemble(
        labelled(32, (1, 8, 8)),
        "classification",
        ON_GPU,
        "output.log_every_steps=100",
        model="convnet",
        optimizer="adamw",
        update={"name": "standard", "clip_norm": 1},
        global_batch_size=4,
        batch_per_device=2,
    )
    try:
        assert trainer.run(watchers=[Strict()])["step"] == 8
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_gpu
def test_a_gpu_names_the_step_that_diverged_between_logged_steps():
    with pytest.raises(TrainingError, match="loss is nan at step 3"):
        train(
            column(1, 1, 1, float("nan"), 1, 1),
            lambda self, model, batch: model.w * batch[0].mean(),
            ON_GPU,
            "output.log_every_steps=100",
            global_batch_size=1,
        )
