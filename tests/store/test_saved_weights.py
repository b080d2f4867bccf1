import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from tests.store.harness import (
    RUN,
    contents,
    cut_short,
    flip_a_byte,
    make_project,
    outcome,
    stop_at,
    train,
    undisturbed,
    weights,
)
from tests.support import write
from trainer import ModmapError, RunFolderError, get_trainer, load_run

TIED = """
    def init_model(self):
        model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 1))
        model[1].weight = model[0].weight
        return model
"""


def starting_weights(source):
    class Watcher:
        def on_start(self, trainer):
            assert trainer.step == 0 and not trainer.optimizer.state
            own = trainer.model.state_dict()
            self.state = {k.replace("_orig_mod.", ""): v.numpy().tobytes() for k, v in own.items()}

    train(
        f"model.init_from={source}", "output.folder=new", fresh=True, watchers=[seen := Watcher()]
    )
    return seen.state


def test_init_from_takes_a_run_a_checkpoint_or_a_weights_file():
    make_project(output={"checkpoint_every_steps": 10})
    train()
    torch.save(load_file(RUN / "model.safetensors"), "weights.pt")
    for source in (RUN, RUN / "model.safetensors", "weights.pt"):
        assert starting_weights(source) == weights(), source
    earlier = RUN / "checkpoints/step-10"
    assert starting_weights(earlier) == weights(earlier) != weights()


def test_a_resume_does_not_need_what_the_run_started_from():
    make_project()
    train("seed=5", "output.folder=source")
    expected = undisturbed("model.init_from=source")
    stop_at(7, "model.init_from=source")
    shutil.rmtree("source")
    train("model.init_from=source")
    assert outcome() == expected
    assert load_run(RUN).result["step"] == 12


def test_tied_weights_load_strictly_and_may_be_stored_once():
    make_project(TIED)
    train()
    state = load_file(RUN / "model.safetensors")
    nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 1)).load_state_dict(state)
    del state["1.weight"]
    save_file(state, "once.safetensors")
    assert starting_weights("once.safetensors") == weights()


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made-by-pickle",)


def test_weights_that_cannot_be_used_are_named_and_leave_no_folder():
    make_project()
    train("model.width=9", "output.folder=wider")
    torch.save({"0.weight": MakesAFolder()}, "code.pt")
    torch.save([torch.ones(1)], "list.pt")
    torch.save({"0.weight": torch.ones(8, 4)}, "part.pt")
    shutil.copy("wider/model.safetensors", "cut.safetensors")
    cut_short("cut.safetensors")
    flip_a_byte("wider/checkpoints/step-12/model.safetensors")
    write("text.pt", "these are no weights")
    write("empty.pt", "")
    Path("folder").mkdir()
    for source, message in {
        "wider": "size mismatch for 0.weight",
        "wider/checkpoints/step-12": "doesn't match its checksum",
        "part.pt": "Missing key.*0.bias",
        "list.pt": "holds a list",
        "folder": "neither a run nor a checkpoint",
        "absent": "absent",
        **dict.fromkeys(["code.pt", "cut.safetensors", "text.pt", "empty.pt"], "is damaged, or"),
    }.items():
        with pytest.raises(ModmapError, match=message):
            train(f"model.init_from={source}")
        assert not RUN.exists()
    assert not Path("made-by-pickle").exists()


def test_load_run_in_a_new_process_after_the_folder_has_moved_and_the_data_is_gone():
    write("project/text.txt", "the quick brown fox " * 50)
    opts = {
        "input": {"input_name_py": {"name": "text", "path": "project/text.txt", "context": 8}},
        "model": {"model_name_py": "gpt", "forward_pass_py": "language_model"},
        "epoch_iter": {"num_steps": 2, "global_batch_size": 8},
        "output": {"folder": "project/run", "gen_output_py": "summary", "best": {}},
    }
    trainer = get_trainer(opts, ["optimizer=adamw", "input.val=0.2"])
    trainer.run()
    Path("project/run").rename("élsewhere")
    shutil.rmtree("project")
    script = """if True:
        import json, torch, trainer
        run = trainer.load_run("élsewhere")
        logits = run.model(torch.tensor([[1, 2, 3]])).flatten().tolist()
        modes = [module.training for module in run.model.modules()]
        print(json.dumps([logits, any(modes), run.data_spec, run.opts["input"]["val"]]))
    """
    printed = subprocess.check_output([sys.executable, "-c", script], timeout=180)
    logits = trainer.model.eval()(torch.tensor([[1, 2, 3]])).flatten().tolist()
    assert json.loads(printed) == [pytest.approx(logits, abs=1e-5), False, trainer.data_spec, 0.2]


def test_load_run_follows_a_moved_project_and_needs_only_the_models_file(monkeypatch, tmp_path):
    make_project(folder="first", model={"model_name_py": "net.py"})
    write("first/net.py", "from torch import nn\ndef init_model(self): return nn.Linear(4, 1)")
    monkeypatch.chdir("first")
    train()
    monkeypatch.chdir(tmp_path)
    Path("first").rename("second")
    Path("second/stages.py").unlink()
    before, random_state = contents("second/run"), torch.get_rng_state()
    model = load_run("second/run").model
    assert model.weight.detach().numpy().tobytes() == weights("second/run")["weight"]
    assert contents("second/run") == before and torch.equal(torch.get_rng_state(), random_state)

    Path("second/net.py").unlink()
    with pytest.raises(ModmapError, match=r"net\.py"):
        load_run("second/run")


def test_load_run_warns_if_the_models_code_has_changed(caplog):
    make_project()
    train()
    load_run(RUN)
    assert "Changed" not in caplog.text
    make_project("EDITED = True")
    load_run(RUN)
    assert "Changed since" in caplog.text and "stages.py" in caplog.text


def test_load_run_gives_an_unfinished_runs_newest_weights():
    make_project()
    train("epoch_iter.num_steps=3")
    stop_at(7)
    run = load_run(RUN)
    state = {k: v.numpy().tobytes() for k, v in run.model.state_dict().items()}
    assert (state, run.result) == (weights(RUN / "checkpoints/step-7"), None)


def test_load_run_refuses_what_is_not_a_run():
    with pytest.raises(RunFolderError, match="not a run folder"):
        load_run(".")


def test_a_compiled_model_is_saved_under_plain_names_and_resumes_uncompiled():
    compiled = """
        plain_model = init_model

        def init_model(self, *, width: int = 8):
            model = plain_model(self, width=width)
            model[1].eval()
            model[3] = torch.compile(model[3], backend="eager")
            return model
    """
    make_project(compiled)
    expected = undisturbed()
    assert {"3.weight", "3.bias"} < expected[0].keys()
    assert starting_weights("undisturbed") == expected[0]
    stop_at(7)
    make_project(compiled.replace("model[3] = ", "# "))
    train(accept_changed_code=True)
    assert weights() == expected[0]
