"""blurpool, squeeze_excite and stochastic_depth, and the weights of a rebuilt model."""

import copy

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from tests.algorithms.kit import listed, seeded, train_a_copy
from tests.engine.kit import labelled, sgd
from tests.module_maps import experiments
from tests.ranks import on_ranks
from tests.support import write
from trainer import CheckpointError, OptsError, load_run

RESNET = {"name": "resnet", "blocks": [1, 1], "width": 8, "zero_residuals": False}


def rebuilt(model, data, *algorithms):
    def forward(self, model, batch):
        return model(batch[0]).mean()

    return train_a_copy(model, data, forward, listed(*algorithms), optimizer=sgd(0.0)).model


def blurred(x):
    """[1, 2, 1] / 4 down the rows and then along them, with the edge reflected."""
    for _ in range(2):
        x = torch.cat([x[..., 1:2], x, x[..., -2:-1]], -1)
        x = ((x[..., :-2] + 2 * x[..., 1:-1] + x[..., 2:]) / 4).mT
    return x


@pytest.mark.parametrize("pool", [(2, 2, 0), (3, 2, 1)])
@pytest.mark.parametrize("side", [20, 23])
def test_blurpool_blurs_before_each_subsampling_but_the_images_own(side, pool):
    model = seeded(
        lambda: nn.Sequential(nn.Conv2d(3, 6, 3, 2), nn.MaxPool2d(*pool), nn.Conv2d(6, 2, 3, 2, 1))
    )
    data = labelled(2, (3, side, side))
    x = data.tensors[0]
    dense = functional.max_pool2d(model[0](x), pool[0], 1, pool[2])
    expected = model[2](blurred(blurred(dense)[:, :, ::2, ::2]))
    torch.testing.assert_close(rebuilt(model, data, "blurpool")(x), expected)
    assert expected.shape == model(x).shape


class Residual(nn.Module):
    branch_ends = ("branch",)

    def __init__(self, branch):
        super().__init__()
        self.branch = branch

    def forward(self, x):
        return x + self.branch(x)


def test_squeeze_excite_gates_the_branch_before_it_is_added():
    model, data = seeded(lambda: Residual(nn.Conv2d(32, 32, 1))), labelled(2, (32, 3, 3))
    gated, x = rebuilt(model, data, {"name": "squeeze_excite", "reduction": 4}), data.tensors[0]
    w1, b1, w2, b2 = list(gated.parameters())[2:]
    branch = model.branch(x)
    gates = torch.sigmoid(torch.relu(branch.mean((2, 3)) @ w1.T + b1) @ w2.T + b2)
    assert w1.shape == (8, 32)
    for each in (gated, copy.deepcopy(gated)):
        torch.testing.assert_close(each(x), x + branch * gates[:, :, None, None])


def test_stochastic_depth_drops_by_the_linear_rule_and_only_in_training():
    def adding(place):
        branch = nn.Linear(4, 4)
        branch.weight.data.zero_()
        branch.bias.data = torch.eye(4)[place]
        return Residual(branch)

    seen, data = {}, TensorDataset(torch.zeros(4000, 4))

    def forward(self, model, batch):
        seen[model.training] = model(batch[0])
        return seen[model.training].mean()

    run = train_a_copy(
        nn.Sequential(*map(adding, range(4))),
        {"train": data, "test": data},
        forward,
        listed("stochastic_depth/cifar10"),
        optimizer=sgd(0.0),
        global_batch_size=4000,
    )
    survival, is_kept = 1 - 0.5 * torch.arange(1, 5) / 4, (seen[True] != 0).float()
    torch.testing.assert_close(is_kept.mean(0), survival, rtol=0, atol=0.03)
    torch.testing.assert_close(seen[True], is_kept / survival)
    torch.testing.assert_close(is_kept.T.corrcoef(), torch.eye(4), rtol=0, atol=0.06)
    assert (seen[False] == 1).all() and (run.model(data.tensors[0]) == 1).all()


def test_stochastic_depth_knows_torchs_encoder_layer():
    layer = seeded(
        lambda: nn.TransformerEncoderLayer(4, 2, 8, 0, batch_first=True, norm_first=True)
    )
    skipped = []

    def forward(self, model, batch):
        output = model(batch[0])
        skipped.append((output == batch[0]).flatten(1).all(1).float().mean())
        return output.mean()

    dropping = listed("stochastic_depth/cifar10")
    train_a_copy(layer, labelled(400, (3, 4)), forward, dropping, global_batch_size=400)
    assert skipped == [pytest.approx(0.25, abs=0.07)]


def test_branches_that_could_never_be_dropped_are_refused():
    data, model = labelled(2), Residual(nn.Linear(4, 4))
    with pytest.raises(OptsError, match="eval mode"):
        rebuilt(model.eval(), data, "stochastic_depth")
    model.spare, model.branch_ends = nn.Linear(4, 4), "spare"
    with pytest.raises(OptsError, match="calls none of its branch_ends"):
        rebuilt(model.train(), data, "stochastic_depth")
    model.branch_ends = ["brunch"]
    with pytest.raises(OptsError, match="brunch"):
        rebuilt(model, data, "stochastic_depth")


def test_init_from_takes_the_plain_weights_or_the_rebuilt_ones():
    def started(folder, *overrides):
        experiments.train(f"output.folder={folder}", *overrides, model=RESNET)
        return load_file(f"{folder}/model.safetensors")

    plain, gating = started("plain"), (listed("squeeze_excite", "blurpool"), "optimizer.lr=0")
    gated = started("gated", *gating, "model.init_from=plain")
    again = started("again", *gating, "model.init_from=gated", "seed=5")
    assert len(gated) == len(plain) + 8
    for source, target in ((plain, gated), (gated, again)):
        assert all(torch.equal(target[k], v) for k, v in source.items() if "weight" in k)
    with pytest.raises(CheckpointError, match="squeeze_excite"):
        started("ungated", "model.init_from=gated")


def test_init_from_and_load_run_follow_an_algorithm_that_renames_the_weights():
    write(
        "wraps.py",
        """
        from torch import nn

        class Wraps:
            def on_model(self, trainer, model):
                return nn.Sequential(model)
        """,
    )
    first = experiments.train(listed("wraps.py")).model.state_dict()
    overrides = "output.folder=next", "model.init_from=run", "optimizer.lr=0"
    experiments.train(listed("wraps.py"), *overrides)
    torch.testing.assert_close(load_run("next").model.state_dict(), first, rtol=0, atol=0)


def loss_of_the_rebuilt_model():
    inputs, labels = torch.load("test.pt")
    return torch.nn.functional.cross_entropy(load_run("run").model(inputs), labels).item()


def test_a_rebuilt_model_gives_its_logged_loss_in_a_new_process():
    algorithms = "blurpool", "squeeze_excite", "stochastic_depth", {"name": "ema", "decay": 0.5}
    run = experiments.train(listed(*algorithms), model={**RESNET, "stem": "imagenet"}, steps=4)
    torch.save(run.get_input_dataset("test").tensors, "test.pt")
    assert on_ranks(1, loss_of_the_rebuilt_model) == [
        pytest.approx(run.metrics["test_loss"], rel=1e-5)
    ]
