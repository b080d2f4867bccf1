"""Awkward models end with the weights of a plain loop, or are refused by name."""

import pytest
import torch
from torch import nn

from tests.distributed import kit
from tests.distributed.kept_ranks import on_kept_ranks
from tests.distributed.kit import adamw, rows, squared_error, train, under_both
from tests.ranks import on_ranks
from trainer import OptsError, TrainingError


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.outer = nn.Linear(4, 5), nn.Linear(5, 4)
        self.gain = nn.Parameter(torch.tensor(0.5))

    def forward(self, x):
        return x + self.gain * self.outer(self.inner(x).tanh())

    def shortcut(self, x):
        return x @ self.inner.weight.T


class Stack(nn.Module):
    """Scalar, tied, frozen and unused parameters, inside and outside its blocks."""

    def __init__(self):
        super().__init__()
        self.first, self.last, self.unused = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)
        self.last.weight = self.first.weight
        self.blocks = nn.ModuleList(Block() for _ in range(3))
        self.blocks[0].requires_grad_(False)
        self.blocks[1].inner.requires_grad_(False)
        self.temperature = nn.Parameter(torch.tensor(1.0))
        self.register_buffer("is_on", torch.ones(4, dtype=torch.bool))

    def forward(self, x):
        x = self.first(x * self.is_on)
        for block in self.blocks:
            x = block(x)
        return self.last(x).mean(1, keepdim=True) * self.temperature


def _thaw_at_five(model, step):
    if step == 5:
        model.requires_grad_(True)


def _freeze_at_five(model, step):
    if step == 5:
        model.blocks[2].requires_grad_(False)
        model.first.requires_grad_(False)


class Heads(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.trunk, self.main, self.rare = nn.ModuleList([Block()]), nn.Linear(4, 1), head


def _with_rare_head(model, batch):
    """Only rank 0 has samples for the head, and in some steps no rank has."""
    hidden, chosen = model.trunk[0](batch["x"]), batch["id"] % 8 == 0
    errors = (model.main(hidden) - batch["y"]).square().sum()
    if chosen.any():
        head = model.rare[0] if isinstance(model.rare, nn.ModuleList) else model.rare
        errors = errors + head(hidden[chosen]).square().sum()
    return errors / len(hidden)


def _rare_head_always_called(model, batch):
    hidden, chosen = model.trunk[0](batch["x"]), batch["id"] % 8 == 0
    errors, extra = (model.main(hidden) - batch["y"]).square().sum(), model.rare[0](hidden)
    return (errors + extra[chosen].square().sum() if chosen.any() else errors) / len(hidden)


def _a_head_for_each_rank(model, batch):
    """The heads have one shape, so nothing but the result shows if their gradients are paired."""
    hidden, errors = model.trunk[0](batch["x"]), 0
    for head, chosen in ((model.main, batch["id"] % 4 < 2), (model.rare, batch["id"] % 4 >= 2)):
        if chosen.any():
            errors = errors + (head(hidden[chosen]) - batch["y"][chosen]).square().sum()
    return errors / len(hidden)


def _linear_head():
    return Heads(nn.Linear(4, 1))


def _sequential_head():
    return Heads(nn.Sequential(nn.Linear(4, 3), nn.ReLU(), nn.Linear(3, 1)))


def _listed_head():
    return Heads(nn.ModuleList([Block()]))


def _frozen_backbone():
    model = kit.mlp()
    model[:3].requires_grad_(False)
    return model


def _convolutions():
    layers = nn.Conv2d(2, 3, 2), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(27, 1)
    return nn.Sequential(nn.Linear(4, 32), nn.Unflatten(1, (2, 4, 4)), *layers)


def _twice_through(model, batch):
    return (model(batch["x"]) - model(batch["x"].flip(1)) - batch["y"]).square().mean()


CASES = {
    "odd parameters": (Stack, squared_error, None),
    "unfrozen later": (Stack, squared_error, _thaw_at_five),
    "frozen later": (Stack, squared_error, _freeze_at_five),
    "backbone unfrozen later": (_frozen_backbone, squared_error, _thaw_at_five),
    "rare head": (_linear_head, _with_rare_head, None),
    "a head for each rank": (_linear_head, _a_head_for_each_rank, None),
    "rare sequential head": (_sequential_head, _with_rare_head, None),
    "convolutions": (_convolutions, squared_error, None),
    "called twice": (Stack, _twice_through, None),
}
IRREGULAR_BLOCKS = {
    "called on one rank": (_listed_head, _with_rare_head, None),
    "in the loss on one rank": (_listed_head, _rare_head_always_called, None),
}


def _train(case, *options):
    model, loss, hook = case
    return train(model, loss, rows(29), *options, test=rows(5), optimizer=adamw, before_step=hook)


def _expected(case):
    model, loss, hook = case
    return kit.plain_loop(model, loss, kit.in_batches(rows(29), 4), adamw, hook)


@under_both
@pytest.mark.parametrize("micro_batch", [2, 1])
@pytest.mark.parametrize("name", CASES)
def test_the_weights_are_those_of_one_process(name, strategy, micro_batch):
    options = f"distributed.strategy={strategy}", f"epoch_iter.batch_per_device={micro_batch}"
    kit.assert_all_hold(on_kept_ranks(2, _train, CASES[name], *options), _expected(CASES[name]))


@pytest.mark.parametrize("name", IRREGULAR_BLOCKS)
def test_under_ddp_ranks_may_use_different_blocks(name):
    case = IRREGULAR_BLOCKS[name]
    kit.assert_all_hold(on_kept_ranks(2, _train, case), _expected(case))


def _refusal(case, strategy="fsdp"):
    with pytest.raises(TrainingError) as refused:
        _train(case, f"distributed.strategy={strategy}")
    return str(refused.value)


@pytest.mark.parametrize("name", IRREGULAR_BLOCKS)
def test_under_fsdp_a_block_that_only_some_ranks_use_is_refused_by_name(name):
    for message in on_ranks(2, _refusal, IRREGULAR_BLOCKS[name], timeout=60):
        assert "rare.0" in message


def _by_a_blocks_method(model, batch):
    return model.blocks[2].shortcut(batch["x"]).mean()


def _by_a_blocks_layer(model, batch):
    return model.blocks[2].inner(batch["x"]).mean()


def _by_a_blocks_forward(model, batch):
    return model.blocks[2].forward(batch["x"]).mean()


def _with_a_penalty(model, batch):
    return squared_error(model, batch) + model.blocks[2].inner.weight.square().sum()


@pytest.mark.parametrize(
    ("loss", "name"),
    [
        (_by_a_blocks_method, "blocks.2.shortcut"),
        (_by_a_blocks_layer, "blocks.2.inner"),
        (_by_a_blocks_forward, "blocks.2"),
        (_with_a_penalty, "blocks.2.inner.weight"),
    ],
)
def test_under_fsdp_bypassing_a_block_is_refused_by_name(loss, name):
    for message in on_ranks(2, _refusal, (Stack, loss, None), timeout=60):
        assert name in message


def _only_a_penalty(model, batch):
    return model.blocks[2].inner.weight.square().sum()


def test_under_fsdp_a_loss_made_of_shards_is_refused():
    for message in on_ranks(2, _refusal, (Stack, _only_a_penalty, None), timeout=60):
        assert "sharded parameter" in message


def _idle_at_times(model, batch):
    """With micro-batches of one, the last of every rank has nothing to learn from."""
    kept = batch["id"] % 2 == 0
    if not kept.any():
        return {"loss": torch.zeros(()), "weight": 0}
    return {"loss": (model(batch["x"]) - batch["y"])[kept].square().mean(), "weight": kept.sum()}


@under_both
def test_a_constant_loss_in_the_last_micro_batch_loses_no_gradient(strategy):
    options = f"distributed.strategy={strategy}", "epoch_iter.batch_per_device=1"
    case = Stack, _idle_at_times, None
    kit.assert_all_hold(on_kept_ranks(2, _train, case, *options), _expected(case))


def _with_a_gradient_penalty(model, batch):
    with torch.enable_grad():
        x = batch["x"].clone().requires_grad_()
        scores = model(x)
        (slope,) = torch.autograd.grad(scores.sum(), x, create_graph=True)
    return (scores - batch["y"]).square().mean() + slope.square().mean()


def test_a_loss_may_hold_a_gradient_under_ddp_and_is_refused_under_fsdp():
    case = Stack, _with_a_gradient_penalty, None
    for message in on_ranks(2, _refusal, case):
        assert "took a gradient through blocks.2" in message
    kit.assert_all_hold(on_kept_ranks(2, _train, case), _expected(case))


def _through_call_model(strategy):
    def loss(model, batch, self):
        return (self.call_model(model, batch["x"]) + model(batch["x"])).square().mean()

    options = f"distributed.strategy={strategy}", "epoch_iter.batch_per_device=1"
    return train(Stack, loss, rows(8), *options, takes_self=True)


@under_both
def test_call_model_works_inside_the_forward_pass(strategy):
    def loss(model, batch):
        return (2 * model(batch["x"])).square().mean()

    ranks = on_kept_ranks(2, _through_call_model, strategy)
    kit.assert_all_hold(ranks, kit.plain_loop(Stack, loss, kit.in_batches(rows(8), 4)))


def _lazy():
    return nn.Sequential(nn.LazyLinear(1))


@under_both
def test_a_lazy_layer_is_refused_by_name(strategy):
    for message in on_ranks(2, _refusal, (_lazy, squared_error, None), strategy):
        assert "0.weight" in message


class Graph(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(29, 4, sparse=True)
        self.register_buffer("edges", torch.eye(4).flip(0).to_sparse(), persistent=False)
        self.register_buffer("codes", torch.arange(3, dtype=torch.int16))
        self.register_buffer("ones", torch.ones(1).expand(4), persistent=False)


def _sparse_loss(model, batch):
    mixed = torch.sparse.mm(model.edges, model.table(batch["id"]).T).T
    return (mixed * model.ones - batch["x"]).square().mean()


def _sparse_adam(model):
    return torch.optim.SparseAdam(model.parameters(), lr=0.1, eps=1e-3)


def _train_sparse():
    return train(Graph, _sparse_loss, rows(29), optimizer=_sparse_adam)


def test_sparse_gradients_and_odd_buffers_work_under_ddp():
    expected = kit.plain_loop(Graph, _sparse_loss, kit.in_batches(rows(29), 4), _sparse_adam)
    kit.assert_all_hold(on_kept_ranks(2, _train_sparse), expected)


class Noisy(Block):
    calls = 0

    def __init__(self):
        super().__init__()
        self.norm, self.drop = nn.BatchNorm1d(4), nn.Dropout(0.3)

    def forward(self, x):
        Noisy.calls += 1
        return super().forward(self.drop(self.norm(x)))


def _noisy():
    return nn.Sequential(Noisy(), Noisy(), nn.Linear(4, 1))


def _with_and_without_recomputing(strategy):
    outcomes = []
    for is_on in (False, True):
        options = f"distributed.activation_checkpointing={is_on}", f"output.folder=run-{is_on}"
        options += f"distributed.strategy={strategy}", "epoch_iter.batch_per_device=3"
        Noisy.calls = 0
        ended = train(_noisy, squared_error, rows(24), "epoch_iter.global_batch_size=12", *options)
        outcomes.append((ended.weights, Noisy.calls))
    return outcomes


@under_both
def test_activation_checkpointing_runs_blocks_twice_and_changes_no_bit(strategy):
    for (plain, calls), (recomputed, more) in on_kept_ranks(
        2, _with_and_without_recomputing, strategy
    ):
        assert (calls, more) == (8, 16)
        kit.assert_identical(recomputed, plain)


@under_both
def test_activation_checkpointing_copes_with_odd_parameters(strategy):
    case = CASES["unfrozen later"]
    options = f"distributed.strategy={strategy}", "distributed.activation_checkpointing=true"
    kit.assert_all_hold(on_kept_ranks(2, _train, case, *options), _expected(case))


def test_activation_checkpointing_copes_with_a_gradient_inside_the_loss():
    case = Stack, _with_a_gradient_penalty, None
    ended = _train(case, "distributed.activation_checkpointing=true")
    kit.assert_close(ended.weights, _expected(case))


def test_activation_checkpointing_without_blocks_is_refused():
    option = "distributed.activation_checkpointing=true"
    with pytest.raises(OptsError, match="no blocks"):
        train(lambda: nn.Linear(4, 1), squared_error, rows(4), option)


def _held(strategy):
    optimizers = []

    def optimizer(model):
        optimizers.append(adamw(model))
        return optimizers[0]

    def wide():
        return nn.Sequential(nn.Linear(4, 64), nn.Linear(64, 64), nn.Linear(64, 1))

    options = f"distributed.strategy={strategy}", f"output.folder={strategy}"
    train(wide, squared_error, rows(8), *options, optimizer=optimizer)
    tensors = [t for p, state in optimizers[0].state.items() for t in (p, p.grad, *state.values())]
    return sum((t.to_local() if hasattr(t, "to_local") else t).nbytes for t in tensors)


def test_under_fsdp_a_rank_holds_its_share_of_the_training_state():
    assert max(on_kept_ranks(4, _held, "fsdp")) < 0.3 * min(on_kept_ranks(4, _held, "ddp"))


def _compiled_whole():
    return torch.compile(kit.mlp(), backend="eager")


def _compiled_in_place():
    model = kit.mlp()
    model.compile(backend="eager")
    return model


def _compiled_layer():
    model = kit.mlp()
    model[2] = torch.compile(model[2], backend="eager")
    return model


def _stopped_and_resumed(model, strategy):
    train(model, squared_error, rows(12), f"distributed.strategy={strategy}", stop_at=1)
    train(model, squared_error, rows(12), f"distributed.strategy={strategy}")


@under_both
@pytest.mark.parametrize("model", [kit.mlp, _compiled_whole, _compiled_in_place, _compiled_layer])
def test_the_plain_model_loads_the_saved_weights_strictly(model, strategy):
    on_kept_ranks(2, _stopped_and_resumed, model, strategy)
    plain = kit.mlp()
    plain.load_state_dict(kit.saved_weights(), strict=True)
    expected = kit.plain_loop(kit.mlp, squared_error, kit.in_batches(rows(12), 4))
    kit.assert_close(plain.state_dict(), expected)


def _rare_head_called_on_none(model, batch):
    hidden, chosen = model.trunk[0](batch["x"]), batch["id"] % 8 == 0
    errors = (model.main(hidden) - batch["y"]).square().sum()
    return (errors + model.rare[0](hidden[chosen]).square().sum()) / len(hidden)


def test_under_fsdp_a_block_may_be_called_on_no_samples():
    case = _listed_head, _rare_head_called_on_none, None
    kit.assert_all_hold(
        on_kept_ranks(2, _train, case, "distributed.strategy=fsdp"), _expected(case)
    )


def test_under_fsdp_a_constant_loss_on_only_one_rank_is_refused():
    for message in on_ranks(2, _refusal, (Stack, _idle_on_rank_one, None), timeout=60):
        assert "the backward pass of the model" in message


def _idle_on_rank_one(model, batch):
    loss = squared_error(model, batch)
    return {"loss": torch.zeros(()), "weight": 0} if batch["id"][0] % 4 else loss
