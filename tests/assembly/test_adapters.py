"""Existing PyTorch code, with no stage file."""

import functools
import runpy
from pathlib import Path

import pytest
import torch
from torch import nn

from tests.opts.examples import received, refusal, tiny, write_json
from tests.support import write
from trainer import OptsError, get_trainer, predict_run, registerModuleMap

CODE = """
    from __future__ import annotations

    from dataclasses import dataclass
    from pathlib import Path

    import torch
    from torch import nn
    from torch.nn.utils.rnn import pad_sequence

    class Net(nn.Module):
        def __init__(self, width: int, bias=True):
            super().__init__()
            self.a, self.b = nn.Linear(1, width, bias), nn.Linear(width, 1)
            for parameter in self.parameters():
                parameter.data = torch.linspace(-1, 1, parameter.numel()).view_as(parameter)

        def forward(self, x):
            return self.b((self.a(x[..., None]).tanh() * (x[..., None] != 0)).sum(1))

    class Rows(torch.utils.data.Dataset):
        def __init__(self, root: str | Path, train=True):
            self.root, self.size = root, 10 if train else 3

        def __len__(self):
            return self.size

        def __getitem__(self, i):
            return torch.arange(1.0, 2 + i % 3) / (i + 1), torch.tensor([i / 5])

    def pad(samples):
        xs, ys = zip(*samples)
        return pad_sequence(xs, batch_first=True), torch.stack(ys)

    @dataclass
    class Config:
        size: int = 2

    class Configured(nn.Linear):
        def __init__(self, config: Config):
            super().__init__(config.size, 1)

    class Bare(nn.Module):
        pass

    def cubic(prediction, target, scale: float = 1.0):
        return scale * (prediction - target).abs().pow(3).mean()

    def last_layer_only(model, lr: float):
        return torch.optim.SGD(model.b.parameters(), lr)
"""


@pytest.fixture
def code():
    return runpy.run_path(write("project/mine.py", CODE))


@pytest.fixture
def file(code):
    data = {"name": "mine.py:Rows", "root": "data", "collate": "mine.py:pad"}
    data["splits"] = {"train": {"train": True}, "test": {"train": False}}
    opts = {
        "input": {"input_name_py": data},
        "model": {
            "model_name_py": {"name": "mine.py:Net", "width": 3},
            "forward_pass_py": {"name": "supervised", "loss": "torch.nn:L1Loss"},
            "optimizer_py": "torch.optim:RMSprop",
        },
        "epoch_iter": {"num_epochs": 2, "global_batch_size": 4, "shuffle": False},
        "output": {"gen_output_py": "summary"},
    }
    return write_json("project/exp.json", opts)


@pytest.mark.parametrize(
    ("overrides", "loss"),
    [
        ([], nn.L1Loss()),
        (["epoch_iter.batch_per_device=3"], nn.L1Loss()),
        (["forward.loss=torch.nn.functional:mse_loss"], nn.MSELoss()),
        (["forward.loss=torch.nn:HuberLoss", "forward.loss.delta=0.1"], nn.HuberLoss(delta=0.1)),
        (
            ["forward.loss=project/mine.py:cubic", "forward.loss.scale=2"],
            lambda a, b: 2 * (a - b).abs().pow(3).mean(),
        ),
        (["forward.loss=ready_made"], nn.SmoothL1Loss(beta=3)),
    ],
)
def test_plain_classes_train_as_a_plain_loop_does(code, file, overrides, loss):
    model, rows = code["Net"](3), code["Rows"]("")
    optimizer = torch.optim.RMSprop(model.parameters(), momentum=0.5, eps=0.1)
    for _ in range(2):
        for x, y in torch.utils.data.DataLoader(rows, 4, collate_fn=code["pad"]):
            optimizer.zero_grad()
            loss(model(x), y).backward()
            optimizer.step()
    x, y = code["pad"]([rows[i] for i in range(3)])

    registerModuleMap({"ready_made": nn.SmoothL1Loss(beta=3)})
    trainer = get_trainer(file, [*overrides, "optimizer.momentum=0.5", "optimizer.eps=0.1"])
    result = trainer.run()
    torch.testing.assert_close(trainer.model.state_dict(), model.state_dict(), rtol=0, atol=1e-6)
    assert result["metrics"]["test_loss"] == pytest.approx(loss(model(x), y).item(), abs=1e-5)


def test_each_split_gets_the_shared_options_and_its_own(file):
    overrides = ["input.splits.val.root=other", "input.splits.val.train=no"]
    trainer = get_trainer(file, overrides)
    splits = [trainer.get_input_dataset(split) for split in ("train", "val", "test")]
    data, other = Path.cwd() / "project/data", Path.cwd() / "other"
    assert [(each.root, each.size) for each in splits] == [(data, 10), (other, 3), (data, 3)]
    assert get_trainer(file, ["input.splits.test=null"]).get_input_dataset("test") is None


def test_without_splits_a_data_set_is_the_train_split():
    registerModuleMap({"rows": lambda split="all": [split]})
    trainer = get_trainer(tiny(), ["input=rows", "input.split=mine"])
    assert [trainer.get_input_dataset(split) for split in ("train", "test")] == [["mine"], None]


def test_a_built_in_model_sizes_itself_to_a_plain_data_set():
    registerModuleMap({"rows": lambda: [(torch.ones(5) * i, i % 3) for i in range(12)]})
    trainer = get_trainer(tiny(), ["input=rows", "model.num_classes=3"])
    assert trainer.run()["step"] == 2
    assert trainer.model(torch.ones(1, 5)).shape == (1, 3)


def test_a_model_from_a_library_class_a_config_or_a_partial(file):
    linear = {"name": "torch.nn:Linear", "in_features": 2, "out_features": 3, "bias": False}
    assert repr(received(tiny(model={"model_name_py": linear}))) == repr(nn.Linear(2, 3, False))
    assert received(file, "model=project/mine.py:Configured", "model.size=5").in_features == 5
    registerModuleMap({"from_two": functools.partial(nn.Linear, 2)})
    assert received(file, "model=from_two", "model.out_features=4").weight.shape == (4, 2)


@pytest.mark.parametrize(
    "name", ["Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "NAdam", "RAdam", "Rprop", "SGD"]
)
def test_a_torch_optimizer_gets_its_own_defaults_also_from_the_saved_opts(name):
    model = nn.Linear(1, 1)
    expected = getattr(torch.optim, name)(model.parameters(), lr=0.5).defaults
    trainer = get_trainer(tiny(), [f"optimizer=torch.optim:{name}", "optimizer.lr=0.5"])
    again = get_trainer(write_json("opts.json", trainer.opts))
    assert [each.gen_optimizer_fun(model).defaults for each in (trainer, again)] == [expected] * 2


def test_an_optimizer_factory_whose_first_parameter_is_model_gets_the_model(file):
    trainer = get_trainer(file, ["optimizer=project/mine.py:last_layer_only", "optimizer.lr=1"])
    optimizer = trainer.gen_optimizer_fun(trainer.init_model())
    assert [p.shape for p in optimizer.param_groups[0]["params"]] == [(1, 3), (1,)]


@pytest.mark.parametrize(("overrides", "size"), [((), 3), (["input.val=0.5"], 4)])
def test_a_val_split_that_is_written_out_is_scored_under_the_meters_names(overrides, size):
    class Size:
        total = 0

        def update(self, outputs):
            self.total += len(outputs["target"])

        def merge(self, other):
            self.total += other.total

        def compute(self):
            return self.total

    def zeros(count: int):
        return torch.utils.data.TensorDataset(torch.zeros(count, 1), torch.zeros(count, 1))

    names = {"MeanIoU": "mean_iou", "mAP": "map", "RecallAtK": "recall_at_k", "F1Score": "f1_score"}
    registerModuleMap({"zeros": zeros, **dict.fromkeys(names, Size)})
    splits = {"train": {"count": 8}, "val": {"count": 3}}
    opts = tiny(
        input={"input_name_py": {"name": "zeros", "splits": splits}},
        model={
            "model_name_py": {"name": "torch.nn:Linear", "in_features": 1, "out_features": 1},
            "forward_pass_py": {"name": "supervised", "loss": "torch.nn:L1Loss"},
        },
        output={"meters": list(names)},
    )
    metrics = get_trainer(opts, overrides).run()["metrics"]
    assert [metrics[f"val_{logged}"] for logged in names.values()] == [size] * len(names)
    with pytest.raises(OptsError, match="Did you mean 'val_mean_iou'"):
        get_trainer(opts, ["output.best={metric: val_miou, mode: max}"]).run()


@pytest.mark.parametrize("indent", ["", "    "], ids=["in its file", "in the class"])
def test_a_data_set_class_can_describe_itself_and_read_new_inputs(indent):
    write(
        "ones.py",
        f"""
        import torch
        class Ones(torch.utils.data.TensorDataset):
            def __init__(self, value=1.0):
                super().__init__(torch.full((2, 1), value), torch.zeros(2, dtype=torch.long))
            def continue_text(self): "Not what predict calls."
        {indent}def get_model_input_fun(self, dataset):
        {indent}    return dict(rows=len(dataset))
        {indent}def make_predictions(self, source):
        {indent}    return dict(prediction=self.predict_dataset(Ones(float(source)))[:, 0])
        """,
    )
    model = {"name": "torch.nn:Linear", "in_features": 1, "out_features": 2}
    trainer = get_trainer(tiny(model={"model_name_py": model}), ["input=ones.py:Ones"])
    trainer.run()
    assert trainer.data_spec == {"rows": 2}
    expected = (3 * trainer.model.weight[0, 0] + trainer.model.bias[0]).item()
    assert predict_run(trainer.folder, "3")["prediction"] == pytest.approx([expected] * 2)


def test_class_weights_are_written_as_a_list():
    loss = {"name": "torch.nn:CrossEntropyLoss", "weight": [1] * 9 + [9]}
    opts = tiny(model={"forward_pass_py": {"name": "supervised", "loss": loss}})
    trainer = get_trainer(opts)
    result = trainer.run()
    x, y = trainer.get_input_dataset("test")[:]
    expected = nn.functional.cross_entropy(trainer.model(x), y, torch.tensor([1.0] * 9 + [9.0]))
    assert result["metrics"]["test_loss"] == pytest.approx(expected.item(), abs=1e-5)


def test_a_module_with_no_constructor_takes_no_option_after_anything_was_compiled(file):
    torch.compile(torch.neg, backend="eager")(torch.ones(1))
    assert "no such option" in refusal(file, "model=project/mine.py:Bare", "model.width=2")


def test_a_value_that_a_torch_optimizer_refuses_blocks_no_corrected_run(file):
    with pytest.raises(OptsError, match="RMSprop: Invalid learning rate"):
        get_trainer(file, ["optimizer.lr=-1"]).run()
    assert get_trainer(file).run()["step"] == 6


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model.widht=2"], "Did you mean 'width'"),
        (["model.width=wide"], "valid integer"),
        (["model=torch.nn:Linear"], "needs the option 'in_features'"),
        (["model=project/mine.py:Bare", "model.width=2"], "no such option"),
        (["model=instance"], "is an instance"),
        (["optimizer.alpa=0.9"], "Did you mean 'alpha'"),
        (["forward.loss.reductin=mean"], "Did you mean 'reduction'"),
        (["forward.loss=project/mine.py:pad"], "a loss takes (prediction, target)"),
        (["input.splits.test.trian=1"], "Did you mean 'train'"),
        (["input.splits.valid.train=false"], "'train', 'val' or 'test'"),
        (["input.splits.train=null"], 'needs a "train" entry'),
        (["input=torch.utils.data:Subset"], "needs the option 'dataset'"),
    ],
)
def test_the_constructor_is_the_schema(file, overrides, message):
    registerModuleMap({"instance": nn.Linear(1, 1)})
    assert message in refusal(file, *overrides)


def test_a_splits_own_option_called_name_changes_alone():
    registerModuleMap({"corpus": lambda name, part="all": [name, part]})
    data = {"name": "corpus", "splits": {"train": {"name": "a", "part": "first"}}}
    trainer = get_trainer(tiny(input={"input_name_py": data}), ["input.splits.train.name=b"])
    assert trainer.get_input_dataset("train") == ["b", "first"]
