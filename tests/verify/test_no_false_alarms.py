"""What is sound passes, and what isn't promised is skipped."""

import json
from pathlib import Path

import pytest

from tests.support import modmap, write
from tests.verify.kit import OPTS, QUICK, statuses, verified, write_stages
from trainer import OptsError, verify_opts

MADE = "self.drop = nn.Dropout(0.2)"
STREAM = """
    class Stream(torch.utils.data.IterableDataset):
        def __init__(self, split):
            self.all, self.at = Sentences(split), 0

        def __iter__(self):
            while self.at < len(self.all):
                self.at += 1
                yield self.all[self.at - 1]
            self.at = 0

        def state_dict(self):
            return {"at": self.at}

        def load_state_dict(self, state):
            self.at = state["at"]
"""


def synthetic(*overrides, only=QUICK):
    opts = {
        "input": {"input_name_py": {"name": "synthetic", "shape": [1, 8, 8], "train_size": 300}},
        "model": {
            "model_name_py": {"name": "convnet", "channels": [4], "dropout": 0.3},
            "forward_pass_py": "classification",
            "optimizer_py": {"name": "adamw", "lr": 0.03},
            "parameter_update_py": {"name": "standard", "schedule": "cosine", "clip_norm": 1.0},
        },
        "epoch_iter": {"num_steps": 5000, "global_batch_size": 64},
    }
    return verify_opts(opts, overrides, only=only)


def test_the_command_passes_a_sound_experiment_and_leaves_no_run():
    write_stages()
    Path("opts.json").write_text(json.dumps({**OPTS, "callbacks": ["tensorboard"]}))
    write("runs/opts/notes.txt", "mine")
    done = modmap("verify", "opts.json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "10 passed." in done.stdout and max(map(len, done.stdout.splitlines())) <= 80
    assert list(Path("runs").rglob("*.*")) == [Path("runs/opts/notes.txt")]


def test_the_command_fails_with_a_check_and_refuses_an_unknown_one():
    from click.testing import CliRunner

    from trainer.cli.main import main

    write_stages(("(1000, 60)", "(0, 60)"))
    Path("opts.json").write_text(json.dumps(OPTS))
    done = CliRunner().invoke(main, ["verify", "opts.json", "--only", "leak", "--json"])
    assert done.exit_code == 1 and json.loads(done.stdout)["leak"]["stage"] == "input"
    with pytest.raises(OptsError, match="Did you mean 'resume'"):
        verify_opts(OPTS, only=["resum"])


@pytest.mark.parametrize(
    "overrides",
    [
        ["algorithms=[mixup]"],
        ["optimizer=hybrid_muon_adamw", "runtime.precision=bf16"],
        ["algorithms=[{name: swa, start: 4000, every: 100}]"],
        ["algorithms=[scale_schedule/0.1, ema]"],
        [
            *("input.val=0.1", "output.best={metric: val_loss, mode: max}"),
            "callbacks=[{name: early_stopping, patience: 1, mode: max}]",
        ],
    ],
    ids=lambda overrides: overrides[-1],
)
def test_dropout_batch_norm_and_more_raise_no_alarm(overrides):
    result = synthetic(*overrides)
    assert statuses(result) == {}, str(result)


def test_a_loss_that_couples_samples_is_not_split():
    result = synthetic("input.task=pairs", "input.shape=[6]", "model=mlp", "forward=info_nce")
    assert statuses(result) == {"split": "skipped", "evaluation": "skipped"}, str(result)


def test_noise_in_the_forward_pass_is_allowed_for():
    result = verified(("return self.head(x)", "return self.head(x + 0.1 * torch.randn_like(x))"))
    assert statuses(result) == {"split": "skipped", "evaluation": "skipped"}, str(result)


def test_a_stream_with_a_state_passes():
    result = verified(("return Sentences(split)", "return Stream(split)"), more=STREAM)
    assert statuses(result) == {}, str(result)


def test_a_schedule_is_refused_for_a_stream_of_no_length_as_in_the_real_run():
    stream, cosine = ("return Sentences(split)", "return Stream(split)"), "update.schedule=cosine"
    with pytest.raises(OptsError, match="needs the length of the run"):
        verified(stream, more=STREAM, overrides=["update=standard", cosine], only=["gradients"])
    with_length = ["update=standard", cosine, "epoch_iter.num_steps=99"]
    assert verified(stream, more=STREAM, overrides=with_length, only=["gradients"])


def test_frozen_and_seldom_used_parameters_are_no_fault():
    frozen = MADE, f"{MADE}; self.places.requires_grad_(False); self.rare = nn.Linear(48, 48)"
    seldom = "return self.head(x)", "return self.head(self.rare(x) if ids.max() > 99 else x)"
    result = verified(frozen, seldom, only=["gradients"])
    assert statuses(result) == {"gradients": "skipped"} and "rare" in result["gradients"].detail


def test_what_loading_leaves_on_self_is_there_in_every_run():
    left = "    return Sentences(split)", "    self.padding = -100\n    return Sentences(split)"
    result = verified(left, ("targets != -100", "targets != self.padding"))
    assert statuses(result) == {}, str(result)


def test_data_is_loaded_three_times_and_a_large_test_split_is_not_scored(monkeypatch):
    monkeypatch.setattr("trainer.studies.verify.leaks._HELD_OUT", (10_000, 0.1))
    loading = "    return Sentences(split)"
    noted = loading, f"    print(split, file=open('loads', 'a'))\n{loading}"
    result = verified(noted, ("(1000, 60)", "(1000, 10**9)"))
    assert statuses(result) == {} and "of 1,000,000,000 test" in result["leak"].detail
    assert Path("loads").read_text().split().count("train") == 3


def test_samples_that_repeat_by_nature_are_counted_and_neither_fail_nor_pass():
    common = (
        "manual_seed(self.first + index)",
        "manual_seed(self.first + index if index % 6 else 0)",
    )
    result = verified(common, only=["leak"])
    assert statuses(result) == {"leak": "skipped"} and "10 of 60 test" in result["leak"].detail


def test_one_pass_in_which_only_the_early_layers_differ_is_taken_for_a_flip():
    scaled = "x + (x - x.detach()) * (self.step == 2) / len(ids) / 2"
    edits = ("self.head(x)", f"self.head({scaled})"), ("model(ids)", "model(ids, self.step)")
    edits += ("forward(self, ids)", "forward(self, ids, step)"), ("(self.step == 2)", "(step == 2)")
    assert statuses(verified(*edits, only=["split"])) == {}


def test_a_tie_that_rounding_breaks_is_not_laid_at_a_built_in_meter():
    model = """
        import torch

        class Net(torch.nn.Linear):
            def forward(self, images):  # Equal scores, but for rounding that follows the batch.
                rounding = 1e-6 * torch.arange(len(images))[:, None] * (torch.arange(10) % 2)
                return self.bias + rounding
    """
    net = f"model={write('net.py', model)}:Net", "model.in_features=1", "model.out_features=10"
    result = synthetic(*net, "output.meters=[auroc]", only=["split", "evaluation"])
    assert statuses(result) == {"split": "skipped", "evaluation": "skipped"}, str(result)
    assert "test_auroc" in result["evaluation"].detail


def test_samples_that_fit_no_batch_of_two_are_taken_singly():
    unpadded = "    return collate\n", ""
    result = verified(unpadded, overrides=["epoch_iter.batch_per_device=1"])
    assert statuses(result) == {"split": "skipped", "evaluation": "skipped"}, str(result)


def test_batch_norm_is_not_given_a_lone_sample_on_a_rank_and_prints_spoil_no_json():
    model = """
        from torch import nn

        def init_model(self):
            print("building")
            return nn.Sequential(nn.Flatten(), nn.Linear(256, 10), nn.BatchNorm1d(10))
    """
    stages = {"forward_pass_py": "classification", "optimizer_py": "sgd"}
    opts = {"input": {"input_name_py": "synthetic"}, "model": stages}
    write("opts.json", json.dumps({**opts, "epoch_iter": {"batch_per_device": 2}}))
    done = modmap(
        "verify", "opts.json", f"model={write('net.py', model)}", "--only=ranks", "--json"
    )
    assert json.loads(done.stdout)["ranks"]["status"] == "passed", done.stdout
    assert "building" in done.stderr
