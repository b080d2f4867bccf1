"""Each algorithm on each sort of experiment, and with the others."""

import re
import shutil
import sys

import pytest
import torch

from tests.algorithms.kit import listed
from tests.engine.kit import assemble as assemble_own
from tests.engine.kit import ids, loss_is_w
from tests.module_maps.experiments import SYNTHETIC, TINY_GPT, assemble, refusal, train
from tests.support import ROOT, write
from trainer import Algorithm, OptsError, get_algorithm_registry

OWN = """
    from torch import nn
    from torch.nn import functional

    def init_model(self):
        body = nn.Sequential(nn.Conv2d(1, 6, 3), nn.MaxPool2d(2), nn.ReLU())
        return nn.ModuleDict({"body": body, "head": nn.Linear(6, 10)})

    def gen_forward_pass_builder_fun(self, model, is_train):
        def forward(batch):
            x, y = batch
            return functional.cross_entropy(model["head"](model["body"](x).mean((2, 3))), y)

        return forward
    """
ALL = {
    name: "scale_schedule/0.5" if name == "scale_schedule" else name
    for name in get_algorithm_registry()
}
RESNET = {"name": "resnet", "blocks": [1, 1], "width": 8}
TOKENS = {**SYNTHETIC, "task": "tokens", "shape": [16]}
ANYWHERE = "ema swa sam layer_freezing scale_schedule"
CLASSES = f"{ANYWHERE} label_smoothing mixup cutmix cutout"
#: Each experiment, and the algorithms that can act on it.
EXPERIMENTS = {
    "mlp": ({"model": {"name": "mlp", "hidden": [8]}}, f"{CLASSES} new_head"),
    "convnet": (
        {"model": {"name": "convnet", "channels": [4]}},
        f"{CLASSES} blurpool squeeze_excite new_head",
    ),
    "resnet": (
        {"model": RESNET},
        f"{CLASSES} blurpool squeeze_excite stochastic_depth progressive_resizing new_head",
    ),
    "gpt": (
        {"input": TOKENS, "model": TINY_GPT, "forward": "language_model"},
        f"{ANYWHERE} label_smoothing stochastic_depth seq_length_warmup",
    ),
    "dcgan": (
        {"model": {"name": "dcgan", "latent": 4, "width": 8}, "forward": "adversarial"},
        f"{ANYWHERE} cutout blurpool squeeze_excite",
    ),
    "regression": (
        {"input": {**SYNTHETIC, "task": "regression", "shape": [6]}, "forward": "supervised"},
        ANYWHERE,
    ),
    "own": (
        {"model": "own.py", "forward": "own.py"},
        f"{CLASSES} blurpool squeeze_excite progressive_resizing",
    ),
}


def weights(*overrides, **stages):
    shutil.rmtree("run", ignore_errors=True)
    state = train(*overrides, steps=8, **stages).model.state_dict()
    return torch.cat([each.flatten() for each in state.values()])


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_each_algorithm_changes_the_weights_or_is_refused_with_a_reason(experiment):
    write("own.py", OWN)
    stages, able = EXPERIMENTS[experiment]
    plain, acted = weights(**stages), set()
    for name, reference in ALL.items():
        try:
            assert not torch.equal(weights(listed(reference), **stages), plain), name
            acted.add(name)
        except OptsError as error:
            assert re.fullmatch(rf"algorithms: {name} can't act here: .{{20,300}}", str(error))
    assert acted == set(able.split())


@pytest.mark.parametrize(
    ("experiment", "left_out", "precision"),
    [("resnet", "cutmix swa", "fp32"), ("resnet", "mixup ema", "bf16"), ("gpt", "swa", "bf16")],
)
def test_all_that_can_act_together_give_one_answer_in_any_order(experiment, left_out, precision):
    stages, able = EXPERIMENTS[experiment]
    names = [name for name in able.split() if name not in left_out.split()]
    names[names.index("scale_schedule")] = "scale_schedule/0.875"
    forwards, backwards = (
        weights(listed(*each), f"runtime.precision={precision}", **stages)
        for each in (names, names[::-1])
    )
    assert forwards.isfinite().all() and torch.equal(forwards, backwards)


@pytest.mark.parametrize(("experiment", "left_out"), [("resnet", "mixup swa"), ("gpt", "ema")])
def test_no_algorithm_reads_a_tensors_value_after_the_first_step(experiment, left_out, monkeypatch):
    """On a GPU, each such read would wait for all the work before it."""
    stages, able = EXPERIMENTS[experiment]
    names = [name for name in able.split() if name not in f"{left_out} scale_schedule".split()]
    trainer, readers = assemble(listed(*names), steps=8, **stages), set()

    def noting(read):
        def noted(tensor):
            if trainer.step:
                readers.add(sys._getframe(1).f_globals["__name__"])
            return read(tensor)

        return noted

    for read in ("item", "tolist", "__bool__", "__float__", "__int__", "__index__"):
        monkeypatch.setattr(torch.Tensor, read, noting(getattr(torch.Tensor, read)))
    trainer.run()
    assert readers and not [name for name in readers if "algorithms" in name]


def test_recomputed_activations_see_the_same_drops_and_gates():
    algorithms = listed("stochastic_depth/cifar10", "squeeze_excite", "blurpool", "mixup")
    recomputed = weights(algorithms, "distributed.activation_checkpointing=true", model=RESNET)
    torch.testing.assert_close(recomputed, weights(algorithms, model=RESNET))


def test_algorithms_act_by_their_order_and_then_by_name():
    heard = []

    def noting(name, **order):
        return type(name, (Algorithm,), {"on_step": lambda self, _: heard.append(name), **order})

    named = {"B": noting("B"), "C": noting("C", order=49), "A": noting("A")}
    assemble_own(ids(1), loss_is_w, listed(*named), named=named).run()
    assert heard == ["C", "A", "B"]


@pytest.mark.parametrize(
    ("algorithms", "overrides", "reason"),
    [
        (["cutmix", "mixup"], [], "mixup conflicts with cutmix: each blends"),
        (["swa", "ema/ddpm"], [], "ema conflicts with swa: each wants"),
        (["mixup/cifar10", "mixup"], [], "listed twice"),
        (["mixup"], ["epoch_iter.batch_per_device=1"], "nothing to mix it with"),
        (["scale_schedule"], [], "needs a ratio"),
        ([{"name": "swa", "start": 7}], [], "two weights to average at step 9"),
        ([{"name": "layer_freezing", "start": 7}], [], "end before it would freeze"),
        ([{"name": "layer_freezing", "level": 0.01}], [], "too few trainable layers"),
        ([{"name": "progressive_resizing", "end": 0.1}], [], "start at step 2 and end at step 1"),
        ([{"name": "seq_length_warmup", "end": 0, "final_length": 9}], [], "end at step 0"),
        ([{"name": "label_smoothing", "smoothing": 0}], [], "smoothing"),
        (["sam/mnist"], [], "cifar100"),
    ],
)
def test_what_could_not_act_is_refused_and_leaves_no_folder(algorithms, overrides, reason):
    assert reason in refusal(listed(*algorithms), *overrides, steps=8)


def manual():
    return (ROOT / "docs/algorithms.md").read_text(encoding="utf-8")


def test_the_manual_gives_each_order():
    for name, hparams in get_algorithm_registry().items():
        assert f"| {hparams.load().initialize_object().order} | `{name}` |" in manual()


def test_the_manuals_own_algorithm_acts_and_refuses():
    (text,) = re.findall(r"```python\n(# input_noise\.py.*?)```", manual(), re.DOTALL)
    write("input_noise.py", text)
    silent = weights(listed({"name": "input_noise.py", "deviation": 0}))
    assert torch.equal(silent, weights())
    assert not torch.equal(silent, weights(listed("input_noise.py")))
    with pytest.raises(OptsError, match="input_noise can't act here"):
        weights(listed("input_noise.py"), **EXPERIMENTS["gpt"][0])
