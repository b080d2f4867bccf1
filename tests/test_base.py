"""The trainer as stages and scripts see it."""

import re
import runpy
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

from tests.engine.kit import Scalar, assemble, assert_same_weights, ids, labelled, loss_is_w, train
from tests.support import ROOT, modmap, write
from trainer import BaseTrainer, OptsError, get_trainer, load_run, read_metrics

ATTRIBUTES = {
    *("opts", "data_spec", "model", "optimizer", "device", "rank", "world_size", "folder"),
    *("step", "total_steps", "steps_per_epoch", "global_batch_size", "state", "metrics", "meeting"),
    *("planned_steps", "length_scale", "evaluated_step", "gradient_norm", "effort", "other_data"),
}
PIECES = {
    *("compute_gradients", "update_parameters", "clip_gradients", "gather", "call_model"),
    *("evaluating", "log", "request_stop", "replaced"),
    *("recompute_gradients", "step_optimizer", "sample_random", "predict_dataset"),
}
REPLACEABLE = {
    *("get_input_dataset", "get_model_input_fun", "gen_input_builder_fun", "init_model"),
    *("gen_forward_pass_builder_fun", "gen_optimizer_fun", "gen_param_update_builder_fun"),
    *("gen_rendezvous_ctx", "check_output", "fun_conclude_operator", "assembleAllOutputs"),
    *("fun_per_epoch_b4RunNet", "fun_per_iter_b4RunNet"),
    *("fun_per_iter_aftRunNet", "fun_per_epoch_aftRunNet"),
    *("run_training_net", "run_testing_net", "checkpoint", "export_model"),
    *("make_predictions", "continue_text", "write_deployable"),
}


def test_the_public_surface_of_self_is_this_and_is_documented():
    public = {name for name in dir(train(ids(1))) if not name.startswith("_")}
    assert public == ATTRIBUTES | PIECES | REPLACEABLE | {"run"}
    documented = set(re.findall(r"`(?:self\.)?(\w+)", (ROOT / "docs/stages.md").read_text()))
    assert public - documented == set()


def test_stages_see_where_the_run_stands_and_cannot_change_it():
    run = train(labelled(5), loss_is_w, "user.depth=3", global_batch_size=2, num_epochs=2)
    assert (run.step, run.total_steps, run.steps_per_epoch, run.global_batch_size) == (6, 6, 3, 2)
    assert (run.rank, run.world_size, run.device) == (0, 1, torch.device("cpu"))
    assert run.data_spec == {"input_shape": [4], "num_classes": 3}
    assert (type(run.model), run.opts["user"]) == (Scalar, {"depth": 3})
    with pytest.raises(TypeError):
        run.opts["user"]["depth"] = 4
    for name in ("step", "total_steps", "metrics"):
        with pytest.raises(AttributeError):
            setattr(run, name, 0)


def test_the_base_class_must_be_assembled():
    with pytest.raises(OptsError, match="constructTrainerClass"):
        BaseTrainer()


def test_a_trainer_runs_again_from_the_start_when_told_to():
    def fun_per_epoch_b4RunNet(self, epoch):
        self.state["epochs"] = self.state.get("epochs", 0) + 1

    trainer = assemble(ids(1), methods={"fun_per_epoch_b4RunNet": fun_per_epoch_b4RunNet})
    assert not hasattr(trainer, "model")
    result = trainer.run()
    assert result == {"step": 1, "metrics": {"train_loss": 0, "lr": 1}}
    assert trainer.run() == result
    assert trainer.model.w.item() == -1
    assert trainer.run(fresh=True) == result
    assert (trainer.model.w.item(), trainer.state) == (-1, {"epochs": 1})


def test_a_saved_model_is_rebuilt_with_the_self_that_it_was_built_with():
    model = write(
        "sized.py",
        """
        from torch import nn

        def init_model(self):
            model = nn.Linear(4, 3)
            model.sizes = self.total_steps, self.steps_per_epoch, self.global_batch_size
            return model
        """,
    )
    run = train(labelled(5), "classification", model=model, global_batch_size=4, num_epochs=3)
    assert load_run(run.folder).model.sizes == run.model.sizes == (6, 2, 4)


def test_a_model_with_lazy_layers_trains():
    run = train(labelled(4), "classification", model=lambda: nn.LazyLinear(3), num_epochs=2)
    assert load_file(run.folder / "model.safetensors")["weight"].shape == (3, 4)


OWN_STAGES = {
    "sentences.py": """
        import torch
        from torch.nn.utils.rnn import pad_sequence

        def get_input_dataset(self, split, *, size: int):
            random = torch.Generator().manual_seed(len(split))
            lengths = torch.randint(2, 9, (size,), generator=random)
            return [torch.randint(1, 7, (n,), generator=random) for n in lengths]

        def get_model_input_fun(self, dataset):
            return {"words": int(torch.cat(dataset).max()) + 1}

        def gen_input_builder_fun(self, dataset, is_train):
            return lambda samples: pad_sequence(samples, batch_first=True)
        """,
    "bigram.py": """
        from torch import nn

        def init_model(self, *, width: int = 8):
            words = self.data_spec["words"]
            return nn.Sequential(nn.Embedding(words, width), nn.Tanh(), nn.Linear(width, words))
        """,
    "next_word.py": """
        from torch.nn import functional

        def gen_forward_pass_builder_fun(self, model, is_train):
            def forward(batch):
                scores, wanted = model(batch[:, :-1]).transpose(1, 2), batch[:, 1:]
                loss = functional.cross_entropy(scores, wanted, ignore_index=0)
                return {"loss": loss, "weight": (wanted != 0).sum()}

            return forward
        """,
    "momentum.py": """
        import torch

        def gen_optimizer_fun(self, model, *, lr: float):
            return torch.optim.SGD(model.parameters(), lr, momentum=0.9, weight_decay=0.01)
        """,
    "clipped.py": """
        import torch

        def gen_param_update_builder_fun(self, model, optimizer):
            schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.total_steps)

            def update(step):
                torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3)
                optimizer.step()
                schedule.step()

            return update
        """,
    "exp.yaml": """
        seed: 3
        input: {input_name_py: {name: sentences.py, size: 23}}
        model:
          model_name_py: bigram.py
          forward_pass_py: next_word.py
          optimizer_py: {name: momentum.py, lr: 0.2}
          parameter_update_py: clipped.py
        epoch_iter: {num_epochs: 3, global_batch_size: 8, shuffle: false}
        distributed: {num_gpus: 0}
        output: {gen_output_py: summary, log_every_steps: 1}
        """,
}


@pytest.fixture
def by_hand():
    """Writes the stages, and gives the model and the losses of a loop that does the same."""
    for name, text in OWN_STAGES.items():
        write(f"project/{name}", text)
    sentences = runpy.run_path("project/sentences.py")["get_input_dataset"]

    def loss_on(samples):
        batch = nn.utils.rnn.pad_sequence(samples, batch_first=True)
        scores = model(batch[:, :-1]).flatten(0, 1)
        return functional.cross_entropy(scores, batch[:, 1:].flatten(), ignore_index=0)

    torch.manual_seed(3)
    model, losses = nn.Sequential(nn.Embedding(7, 8), nn.Tanh(), nn.Linear(8, 7)), []
    optimizer = torch.optim.SGD(model.parameters(), 0.2, momentum=0.9, weight_decay=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 9)
    for start in (0, 8, 16) * 3:
        optimizer.zero_grad()
        loss = loss_on(sentences(None, "train", size=23)[start : start + 8])
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return model, losses, loss_on(sentences(None, "test", size=23)).item()


@pytest.mark.parametrize("speed", ["auto", "off"])
@pytest.mark.parametrize("micro", [1, 3, 8])
def test_a_users_own_stages_end_as_a_hand_written_loop_does(by_hand, micro, speed):
    model, losses, test_loss = by_hand
    overrides = [f"epoch_iter.batch_per_device={micro}", f"runtime.speed={speed}"]
    trainer = get_trainer("project/exp.yaml", overrides)
    result = trainer.run()
    assert_same_weights(trainer.model, model, 1e-6)
    rows = read_metrics(trainer.folder)
    assert [row["train_loss"] for row in rows] == pytest.approx(losses, abs=1e-6)
    assert result["metrics"]["test_loss"] == pytest.approx(test_loss, abs=1e-6)


def test_a_run_that_diverges_ends_the_command_with_status_one_and_no_traceback(by_hand):
    done = modmap("run", "project/exp.yaml", "optimizer.lr=1e30")
    assert done.returncode == 1
    assert re.search(r"loss is (nan|inf) at step 2", done.stderr)
    assert "Traceback" not in done.stderr
    assert not list(Path().rglob("*.safetensors"))
