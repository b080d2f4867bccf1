"""A step that is one graph has the bits of the same step without it, on a stand-in or a GPU."""

import random
from collections import UserDict

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from tests.engine.kit import logged, sgd, train, train_with_a_stop
from tests.speed import stand_in
from tests.speed.kit import ROWS, assert_same_run, cross_entropy, given, notes, used, why_not
from trainer import TrainingError
from trainer.engine import gradients, health, norms, tally
from trainer.speed import step_graph

GRAPH = given(fused_optimizer=True, cuda_graph=True)
COSINE = {"name": "standard", "schedule": "cosine", "warmup": 3, "clip_norm": 0.5}
WHOLE, GRADIENTS = "holds the whole step", "holds the gradients"
_needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


class Machine:
    def __init__(self, gpus):
        self.place, self.replays = f"distributed.num_gpus={gpus}", []

    def compare(
        self, *overrides, data=ROWS, forward=cross_entropy, stop=None, tolerance=0, **options
    ):
        """Gives the run with the graph."""
        options = {"model": mlp, "optimizer": "adamw", "num_steps": 9, **options}
        options.setdefault("global_batch_size", 4)
        common = data, forward, self.place, *overrides
        if stop is None:
            run = train(*common, GRAPH, **options)
        else:
            run = train_with_a_stop(stop, *common, GRAPH, **options)
        assert_same_run(run, train(*common, given(fused_optimizer=True), **options), tolerance)
        return run


@pytest.fixture(params=["stand-in", pytest.param("gpu", marks=_needs_a_gpu)])
def machine(request, monkeypatch):
    made, real = Machine(int(request.param == "gpu")), step_graph.capture

    def counted(step, device):
        replay, outcome = real(step, device)
        return lambda: (made.replays.append(1), replay()), outcome

    if request.param == "gpu":
        monkeypatch.setattr(step_graph, "capture", counted)
        return made
    monkeypatch.setattr(step_graph, "capture", lambda step, _: stand_in.capture(step, made.replays))
    monkeypatch.setattr(step_graph.StepGraph, "runs_on", staticmethod(lambda device: True))
    monkeypatch.setattr(gradients, "Health", lambda is_eager: health.Health(False))
    for module in (tally, norms):
        monkeypatch.setattr(module, "is_free_to_read", lambda tensor: False)
    return made


def mlp():
    layers = nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2)
    return nn.Sequential(*layers, nn.Linear(8, 3))


def assert_holds(run, what):
    entry = notes(run)["cuda_graph"]
    assert entry["used"], entry
    assert what in entry["reason"]


@pytest.mark.parametrize("optimizer", ["adamw/no_decay", sgd(0.1, momentum=0.9), sgd(0.1)], ids=str)
def test_accumulation_clipping_a_schedule_and_a_short_last_step(machine, optimizer):
    options = {"optimizer": optimizer, "update": COSINE, "batch_per_device": 2, "num_steps": 14}
    run = machine.compare(**options)
    assert_holds(run, WHOLE)
    assert len(set(logged(run, "lr").values())) > 10
    # Not the first two steps, nor the two short ones. One more is the check of its one capture.
    assert len(machine.replays) == 14 - 2 - 2 + 1


def test_token_weights_and_an_empty_step_that_is_logged_later(machine):
    inputs, labels = ROWS.tensors[0], ROWS.tensors[1].clone()
    labels[[9, 10, 11, 12, 13, 14, 15, 17]] = -100

    def forward(self, model, batch):
        is_counted = batch[1] >= 0
        losses = functional.cross_entropy(model(batch[0]), batch[1], reduction="none")
        return {"loss": (losses * is_counted).sum() / is_counted.sum(), "weight": is_counted.sum()}

    options = {"data": TensorDataset(inputs, labels), "forward": forward, "batch_per_device": 2}
    run = machine.compare("output.log_every_steps=5", **options)
    assert_holds(run, WHOLE)
    assert logged(run, "empty") == {4: True}


def test_a_loss_that_is_not_finite_is_blamed_on_its_own_step(machine):
    inputs = ROWS.tensors[0].clone()
    inputs[13] = torch.nan
    overrides = machine.place, GRAPH, "output.log_every_steps=5"
    data = TensorDataset(inputs, ROWS.tensors[1])
    with pytest.raises(TrainingError, match="at step 3"):
        train(data, cross_entropy, *overrides, model=mlp, global_batch_size=4)
    assert machine.replays


@pytest.mark.parametrize("algorithms", ["[]", "[ema]"])
def test_evaluations_between_replays(machine, algorithms):
    options = {"data": {"train": ROWS, "test": ROWS}, "num_train_iteration_per_test": 2}
    run = machine.compare(f"algorithms={algorithms}", forward="classification", **options)
    assert_holds(run, WHOLE)


def test_sparse_gradients_that_adam_needs_dense(machine):
    def forward(self, model, batch):
        return model(batch[1]).square().mean()

    machine.compare(forward=forward, model=lambda: nn.Embedding(3, 2, sparse=True))


def test_bf16(machine):
    assert_holds(machine.compare("runtime.precision=bf16", batch_per_device=2), WHOLE)


def test_an_update_of_ones_own_may_keep_a_gradient_and_draw(machine):
    def builder(self, model, optimizer):
        earlier = {}

        @torch.no_grad()
        def update(step):
            for each in model.parameters():
                each -= 0.1 * (each.grad + earlier.get(each, 0)) + 0.01 * torch.randn_like(each)
                earlier[each] = each.grad

        return update

    assert_holds(machine.compare(update=builder), GRADIENTS)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "hybrid_muon_adamw", "update": COSINE},
        {
            "update": {
                **COSINE,
                "schedule": {"name": "torch.optim.lr_scheduler:StepLR", "step_size": 2},
            }
        },
    ],
    ids=["muon", "torch's scheduler"],
)
def test_another_optimizer_or_schedule_runs_as_it_was_written(machine, options):
    assert_holds(machine.compare(**options), GRADIENTS)


@pytest.mark.parametrize("stop", [1, 2, 4])
def test_a_resumed_run(machine, stop):
    assert_holds(machine.compare(stop=stop, update=COSINE, batch_per_device=2), WHOLE)


def after_each_step(hook):
    return {"fun_per_iter_aftRunNet": lambda self, epoch, epoch_iter: hook(self)}


def test_a_layer_that_is_unfrozen_just_before_the_trace_gets_its_state_once(machine):
    def model():
        made = mlp()
        made[0].requires_grad_(False)
        return made

    methods = after_each_step(lambda self: self.model.requires_grad_(True))
    assert_holds(machine.compare(model=model, methods=methods), WHOLE)


def test_options_that_keep_changing_end_the_graph(machine):
    def hook(self):
        self.optimizer.param_groups[0]["weight_decay"] = self.step / 10

    run = machine.compare(methods=after_each_step(hook))
    assert "keep changing" in why_not(run, "cuda_graph")


def test_a_gradient_hook_that_comes_later_is_called(machine):
    def hook(self):
        if self.step == 4:
            self.model[0].weight.register_hook(lambda gradient: gradient * self.step)

    run = machine.compare(methods=after_each_step(hook))
    assert "gradient hook" in why_not(run, "cuda_graph")


def test_a_piece_that_an_override_replaces_is_not_gone_round(machine):
    def compute_gradients(self, batches):
        self.replaced("compute_gradients")(batches)
        self.model[0].weight.grad += self.step

    run = machine.compare(methods={"compute_gradients": compute_gradients}, update=COSINE)
    assert "runs Python within the step" in why_not(run, "cuda_graph")


@pytest.mark.parametrize(
    "scale",
    [lambda batch: batch[0].max().item(), lambda batch: random.uniform(0, 1)],
    ids=["item", "draw"],
)
def test_a_pass_that_a_replay_could_not_repeat_only_leaves_the_graph_out(machine, scale):
    def forward(self, model, batch):
        return cross_entropy(self, model, batch) * scale(batch)

    run = machine.compare(forward=forward, tolerance=1e-6)  # A trace keeps a draw in float64.
    assert "trace" in used(run)
    assert why_not(run, "cuda_graph")


def test_a_batch_that_is_an_object_is_not_frozen(machine):
    def gen_input_builder_fun(self, dataset, is_train):
        return lambda samples: UserDict(enumerate(torch.utils.data.default_collate(samples)))

    run = machine.compare(methods={"gen_input_builder_fun": gen_input_builder_fun})
    assert "holds an object" in why_not(run, "cuda_graph")


@pytest.mark.parametrize("fault", ["raises", "replays nothing"])
def test_a_capture_that_goes_wrong_leaves_no_trace(machine, monkeypatch, fault):
    def capture(step, device):
        outcome = step()
        if fault == "raises":
            raise torch.OutOfMemoryError("no room")
        return lambda: None, outcome

    monkeypatch.setattr(step_graph, "capture", capture)
    reason = why_not(machine.compare(), "cuda_graph")
    assert ("no room" if fault == "raises" else "differs") in reason
