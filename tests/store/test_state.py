from collections import Counter, OrderedDict, defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.store.harness import (
    RUN,
    assert_resumes_exactly,
    command,
    make_project,
    signal_at,
    stop_at,
    take_notes,
    train,
)
from trainer import CheckpointError, get_trainer


def assorted():
    return {
        3: (1, [2.5, None], {(4, 5): True}),
        "numbers": [2**80, 0.1 + 0.2, -0.0, float("inf"), float("nan"), 1j, range(1, 9, 2)],
        "text": ["é\udcff", b"\x00\xff", Path("a/b")],
        "looks encoded": {"type": "tensor", "value": 1},
        "sets": [{1}, frozenset({"a"})],
        "mappings": [Counter({6: 2}), OrderedDict(b=1, a=2), defaultdict(list, {1: [2]})],
        "window": deque([1, 2], maxlen=3),
        "numpy": [
            np.float32(0.1),
            np.int8(3),
            np.eye(2, dtype="f2"),
            np.array(5),
            np.zeros((0, 2)),
        ],
        "torch": [torch.Size([2]), torch.bfloat16, torch.device("cpu")],
        "tensors": [
            torch.tensor(1.5, dtype=torch.bfloat16),
            torch.arange(6).reshape(2, 3).T,
            torch.tensor([True]),
            torch.zeros(0, 3),
            torch.ones(1).expand(3),
            torch.eye(2).to_sparse(),
            torch.tensor([1j]),
            torch.tensor([0.1j], dtype=torch.complex128),
        ],
        "a.b": torch.ones(1),
        "a": {"b": torch.zeros(1)},
    }


class Putting:
    def __init__(self, entries):
        self.entries = entries

    def on_start(self, trainer):
        trainer.state.update(self.entries)


def test_state_keeps_its_types_and_no_pickle_is_read():
    make_project()
    stop_at(3, watchers=[Putting(assorted())])
    stop_at(4)
    assert {file.suffix for file in RUN.glob("checkpoints/*/*")} == {".json", ".safetensors"}
    forbid_pickle = """
        import pickle, torch
        pickle.load = pickle.loads = pickle.Unpickler = torch.load = None
    """
    signal_at(5, 15)
    assert command(first=forbid_pickle).status == 75
    trainer = get_trainer("exp.json")
    trainer.run()
    assert repr(trainer.state) == repr(assorted())


@pytest.mark.parametrize(
    ("value", "message"),
    [([object()], r"state\.odd\.0 is a object"), ({torch.ones(1): 2}, "odd has a tensor as a key")],
)
def test_state_that_cannot_be_saved_is_refused_after_the_first_step(value, message):
    make_project()
    with pytest.raises(CheckpointError, match=message):
        train(watchers=[Putting({"odd": value})])
    assert len(take_notes("trained")) == 4


def test_references_that_a_stage_holds_into_the_state_stay_live():
    code = """
        def gen_param_update_builder_fun(self, model, optimizer):
            speeds = self.state["speeds"] = [torch.zeros_like(p) for p in model.parameters()]
            pairs = list(zip(model.parameters(), speeds))
            counts = self.state["counts"] = np.zeros(1)
            scale = self.state["scale"] = nn.Parameter(torch.ones(()))
            draws = random.Random(1), np.random.default_rng(2), np.random.RandomState(3)
            torchs = torch.Generator().manual_seed(4)
            self.state["generators"] = draws, torchs

            @torch.no_grad()
            def update(step):
                counts[0] += 1
                scale.mul_(0.9)
                noise = sum(each.random() for each in draws) + torch.rand((), generator=torchs)
                for p, speed in pairs:
                    p -= 0.01 * scale * noise / counts[0] * speed.mul_(0.9).add_(p.grad)

            return update
    """
    make_project(code, model={"optimizer_py": None, "parameter_update_py": "stages.py"})
    assert_resumes_exactly(3, 7)


def test_state_that_began_as_a_view_of_a_weight_or_of_another_entry():
    code = """
        def gen_param_update_builder_fun(self, model, optimizer):
            state, bias = self.state, model[3].bias.detach()
            state["average"], state["last"] = bias, [torch.zeros(1)] * 2

            def update(step):
                optimizer.step()
                bias.add_(0.1 * (state["average"] + state["last"][0] - state["last"][1]))
                state["average"] = 0.5 * (state["average"] + bias)
                state["last"] = [state["last"][1], bias.clone()]

            return update
    """
    make_project(code, model={"parameter_update_py": "stages.py"})
    assert_resumes_exactly(3, 7)


def test_state_that_a_hook_rebinds_is_saved():
    code = """
        def fun_per_iter_b4RunNet(self, epoch, epoch_iter):
            self.state = {"count": self.state.get("count", 0) + 1}
            note("counts", self.state["count"])
    """
    make_project(code)
    stop_at(3)
    train()
    assert take_notes("counts") == list(range(1, 13))


COUNTING = """
    class Counting:
        def __init__(self, call=None):
            self.call, self.count = call, 0

        def __call__(self, value):
            self.count += 1
            return self.call(value, 1 / self.count)

        def state_dict(self):
            return {"count": self.count}

        def load_state_dict(self, state):
            self.count = state["count"]
"""


def test_whatever_a_stage_returns_with_a_state_dict_is_saved():
    code = """
    def gen_input_builder_fun(self, dataset, is_train):
        collate = torch.utils.data.default_collate
        return Counting(lambda samples, k: [k * t for t in collate(samples)[:2]])

    def gen_forward_pass_builder_fun(self, model, is_train):
        return Counting(lambda batch, k: (k * model(batch[0]) - batch[1]).square().mean())

    def gen_param_update_builder_fun(self, model, optimizer):
        self.state["in state"] = inner = Counting(lambda k, j: model[3].bias.data.add_(k * j))
        return Counting(lambda step, k: (optimizer.step(), inner(k)))
    """
    make_project(COUNTING + code, model={"parameter_update_py": "stages.py"})
    assert_resumes_exactly(3, 5, 7)


def test_a_callbacks_state_is_saved():
    code = """
    class Steps(Counting):
        def on_step(self, trainer):
            self.count += 1
            note("counts", self.count)
    """
    make_project(COUNTING + code, callbacks=["stages.py:Disturbance", "stages.py:Steps"])
    stop_at(3)
    train()
    assert take_notes("counts") == list(range(1, 13))


def test_an_object_that_changed_code_has_renamed_is_reported(caplog):
    code = """
    def gen_param_update_builder_fun(self, model, optimizer):
        old_name = Counting(lambda step, k: optimizer.step())
        return lambda step: old_name(step)
    """
    model = {"parameter_update_py": "stages.py"}
    make_project(COUNTING + code, model=model)
    stop_at(3)
    make_project(COUNTING + code.replace("old_name", "newer_name"), model=model)
    train(accept_changed_code=True)
    assert "update.newer_name, update.old_name" in caplog.text
