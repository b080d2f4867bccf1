"""eval, predict and export, on a user's own stages and on text."""

import csv
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from torch.nn import functional

from tests.support import ROOT, write
from trainer import (
    CheckpointError,
    DataError,
    OptsError,
    RunFolderError,
    TrainingError,
    evaluate_run,
    export_run,
    get_trainer,
    load_run,
    predict_run,
    prediction_columns,
)
from trainer.cli.main import main

TEXT = "the quick brown fox jumps over the lazy dog. " * 40


def command(*arguments):
    done = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout_bytes.decode()


def trained(input_name, model="mlp", forward="classification", *overrides):
    opts = {
        "input": {"input_name_py": input_name},
        "model": {"model_name_py": model, "forward_pass_py": forward, "optimizer_py": "adamw"},
        "epoch_iter": {"num_steps": 60, "global_batch_size": 16},
        "output": {"gen_output_py": "summary", "folder": "run"},
    }
    return get_trainer(opts, overrides).run()["metrics"]


def on_text():
    text = {"name": "text", "path": write("fox.txt", TEXT), "context": 8, "stride": 1}
    gpt = {"name": "gpt", "layers": 1, "width": 32}
    return trained(text, gpt, "language_model", "optimizer.lr=0.02")


def on_numbers(*overrides):
    manual = (ROOT / "docs/using.md").read_text()
    example = re.search(r"```python\n(# numbers_file.py.*?)```", manual, re.DOTALL)[1]
    return trained(write("numbers_file.py", example), "mlp", "classification", *overrides)


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("overrides", [[], ["algorithms=[ema]"], ["input.val=0.2"]])
def test_eval_gives_the_logged_metrics_and_leaves_no_trace(overrides):
    logged, before, random = on_numbers(*overrides), files_in("run"), torch.get_rng_state()
    expected = {name: logged[name] for name in ("test_loss", "test_accuracy")}
    assert evaluate_run("run") == pytest.approx(expected)
    printed = command("eval", "run", "epoch_iter.batch_per_device=5", "--json")
    assert json.loads(printed) == pytest.approx(expected)
    assert files_in("run") == before
    assert torch.equal(torch.get_rng_state(), random)


def test_other_text_is_scored_whole_by_the_saved_vocabulary_and_a_copy_is_not():
    logged = on_text()
    shutil.move("fox.txt", "moved.txt")
    copy = evaluate_run("run", ["input.path=moved.txt"])
    assert copy["test_loss"] == pytest.approx(logged["test_loss"])
    run, other = load_run("run"), "lazy fox."
    ids = torch.tensor([run.data_spec["vocabulary"].index(each) for each in other])
    expected = functional.cross_entropy(run.model(ids[None, :-1])[0], ids[1:]).item()
    scored = evaluate_run("run", [f"input.path={write('other.txt', other)}"])
    assert scored["test_loss"] == pytest.approx(expected)
    with pytest.raises(DataError, match=r"new\.txt has characters that the text hasn't: 'Z'"):
        evaluate_run("run", [f"input.path={write('new.txt', 'Zoo')}"])
    with pytest.raises(DataError, match=r"can't read .*fox\.txt"):
        evaluate_run("run")


def test_a_run_with_no_test_split_is_never_scored_on_what_it_learnt():
    trained({"name": "synthetic", "test_size": 0})
    with pytest.raises(DataError, match="had no test split"):
        evaluate_run("run")


def test_a_data_set_class_is_told_how_to_name_its_test_split():
    points = """
        import torch
        def points(size: int):
            return torch.utils.data.TensorDataset(torch.ones(size, 2), torch.arange(size) % 2)
    """
    name, short = f"{write('points.py', points)}:points", "epoch_iter.num_steps=1"
    trained({"name": name, "splits": {"train": {"size": 16}}}, "mlp", "classification", short)
    for overrides in ([], ["input.size=3"]):
        with pytest.raises(OptsError, match=r"no test split.* input\.splits\.test\.size="):
            evaluate_run("run", overrides)
    assert evaluate_run("run", ["input.splits.test.size=2"])["test_accuracy"] == 0.5
    with pytest.raises(OptsError, match=r"input\.size has no effect"):
        evaluate_run("run", ["input.splits.test.size=2", "input.size=3"])
    other = write("other.py", points.replace("size: int", "size: int, rows: int = 1"))
    swapped = (
        f"input={{name: '{other}:points', splits: {{train: {{}}, test: {{rows: 2}}}}, size: 2}}"
    )
    assert evaluate_run("run", [swapped])["test_accuracy"] == 0.5


def test_a_stages_own_option_splits_is_not_taken_for_that_of_a_class():
    stage = """
        import torch
        def get_input_dataset(self, split, *, splits: dict):
            size = splits[split]
            return torch.utils.data.TensorDataset(torch.ones(size, 2), torch.arange(size) % 2)
    """
    own = {"name": write("stage.py", stage), "splits": {"train": 16, "test": 2}}
    trained(own, "mlp", "classification", "epoch_iter.num_steps=1")
    assert evaluate_run("run")["test_accuracy"] == 0.5


def test_eval_needs_no_checkpoint_for_a_loss_that_holds_nothing():
    numbers = {"name": "synthetic", "task": "regression"}
    logged = trained(numbers, "mlp", "supervised", "epoch_iter.num_steps=1")["test_loss"]
    Path("run/checkpoints/step-1/rank-0.json").unlink()
    assert evaluate_run("run")["test_loss"] == pytest.approx(logged)


def test_eval_has_the_teacher_of_the_run_and_export_needs_none():
    distilling = """
        import torch
        def gen_forward_pass_builder_fun(self, model, is_train, *, file: str):
            teacher = torch.nn.Linear(256, 10)
            teacher.load_state_dict(torch.load(file))
            return lambda batch: (model(batch[0]) - teacher(batch[0].flatten(1))).square().mean()
    """
    torch.save(torch.nn.Linear(256, 10).state_dict(), "teacher.pt")
    forward = {"name": write("distilling.py", distilling), "file": "teacher.pt"}
    logged = trained("synthetic", "mlp", forward, "epoch_iter.num_steps=2")["test_loss"]
    torch.save({"weight": torch.zeros(10, 256), "bias": torch.full([10], 99.0)}, "teacher.pt")
    assert evaluate_run("run")["test_loss"] == pytest.approx(logged)
    saved = Path("run/checkpoints/step-2/rank-0.safetensors")
    saved.write_bytes(saved.read_bytes()[:-64] + bytes(64))
    with pytest.raises(CheckpointError, match=r"checksum.*what the forward pass held"):
        evaluate_run("run")
    Path("teacher.pt").rename("other.pt")
    assert evaluate_run("run", ["forward.file=other.pt"])["test_loss"] > 90**2
    program, inputs = torch.export.load(export_run("run")).module(), torch.randn(3, 1, 16, 16)
    torch.testing.assert_close(program(inputs), load_run("run").model(inputs))


@pytest.mark.parametrize(
    ("shape", "layers", "scores", "other", "said"),
    [
        ([3, 8, 8], "Conv2d(3, 10, 3)", "(x).mean((2, 3))", [3, 12, 9], "(free, 3, free, free)"),
        ([3, 2, 2], "Linear(12, 10)", "(x.flatten(1))", [3, 2, 2], "(free, 3, 2, 2)"),
        ([4, 1], "LSTM(1, 10, batch_first=True)", "(x)[0][:, -1]", [4, 1], "(free, 4, 1)"),
    ],
)
def test_export_says_which_sizes_are_free_and_nothing_else(
    shape, layers, scores, other, said, caplog, recwarn
):
    model = f"""
        from torch import nn
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = nn.{layers}
            def forward(self, x):
                return self.layer{scores}
    """
    data, net = {"name": "synthetic", "shape": shape}, f"{write('net.py', model)}:Net"
    trained(data, net, "classification", "epoch_iter.num_steps=1")
    caplog.clear(), recwarn.clear(), caplog.set_level("INFO", "modmap")
    file, inputs = export_run("run"), torch.randn(5, *other)
    assert caplog.messages == [f"The program takes {said}."]
    assert [str(each.message) for each in recwarn if each.category is UserWarning] == []
    program = torch.export.load(file).module()
    torch.testing.assert_close(program(inputs), load_run("run").model(inputs))


def test_a_prompt_is_continued_without_the_training_text():
    on_text()
    with pytest.raises(OptsError, match=r"fox\.txt is a file, and this run takes a prompt"):
        predict_run("run", "fox.txt")
    Path("fox.txt").unlink()
    assert command("predict", "run", "the quick", "--length", "10") == "prediction\n brown fox\n"
    assert command("predict", "run", "lazy", "--length", "4", "--plain") == " dog\n"
    drawn = [
        predict_run("run", "the", [f"seed={seed}"], length=40, temperature=3) for seed in (0, 0, 1)
    ]
    assert drawn[0] == drawn[1] != drawn[2]


def test_predictions_come_in_input_order_whatever_the_batch():
    on_numbers("epoch_iter.batch_per_device=3")
    rows = torch.randn(20, 2)
    write("rows.txt", "\n".join(f"{a} {b}" for a, b in rows.tolist()))
    confidence, chosen = load_run("run").model(rows).softmax(1).max(1)
    printed = list(csv.DictReader(io.StringIO(command("predict", "run", "rows.txt"))))
    assert [int(row["prediction"]) for row in printed] == chosen.tolist()
    assert [float(r["confidence"]) for r in printed] == pytest.approx(confidence.tolist(), abs=1e-4)


def test_text_in_predictions_stays_text_and_numbers_stay_numbers():
    cells = ["=1+1", "+cmd", "-x", "@a", "\t=b", " =c", "-1", -2.5, 'a,"b"\r\nc', "d\re", "é", ""]
    stage = f"""
        from module_maps.inputs.synthetic import get_input_dataset, get_model_input_fun
        def make_predictions(self, source):
            print("This is no part of the CSV.")
            return {{"prediction": {cells!r}, "=row": range({len(cells)})}}
    """
    trained(write("stage.py", stage))
    printed = list(csv.reader(io.StringIO(command("predict", "run", "x"), newline="")))
    assert printed[0] == ["prediction", "'=row"]
    assert [row[0] for row in printed[1:]] == [*(f"'{c}" for c in cells[:6]), *map(str, cells[6:])]


def test_a_lone_value_is_no_column_and_nan_no_temperature():
    stage = """
        from module_maps.inputs.synthetic import get_input_dataset, get_model_input_fun
        def make_predictions(self, source):
            return {"prediction": int(source) if source.isdecimal() else source}
    """
    trained(write("stage.py", stage), "mlp", "classification", "epoch_iter.num_steps=1")
    for source in ("cat", "3"):
        with pytest.raises(TrainingError, match="a dict of columns"):
            predict_run("run", source)
    with pytest.raises(OptsError, match="temperature"):
        predict_run("run", "cat", temperature=float("nan"))


def test_columns_for_values_for_a_wide_head_and_for_one_logit():
    values = prediction_columns(torch.tensor([[0.1, 2.0]]), {"target_shape": [2]})
    assert values == {"prediction": [0.1], "prediction_1": [2.0]}
    pets = {"classes": ["cat", "dog"]}
    assert prediction_columns(torch.tensor([[0.0, 1, 9]]), pets)["prediction"] == ["dog"]
    assert prediction_columns(torch.tensor([-1.0, 1]), pets) == {
        "prediction": ["cat", "dog"],
        "confidence": [0.7311, 0.7311],
    }


def test_what_cannot_be_used_is_named():
    trained("synthetic")
    with pytest.raises(OptsError, match="synthetic can't read new inputs"):
        predict_run("run", "x")
    with pytest.raises(RunFolderError, match="is not a run folder"):
        evaluate_run(".")
    with pytest.raises(OptsError, match="train_size"):
        evaluate_run("run", ["input.train_sise=3"])


def test_the_program_runs_without_modmap_on_any_batch_size():
    trained("synthetic", "convnet")
    assert command("export", "run").strip() == str(Path("run/model.pt2").absolute())
    inputs, model = [torch.randn(size, 1, 16, 16) for size in (1, 5)], load_run("run").model
    torch.save((inputs, [model(each).detach() for each in inputs]), "expected.pt")
    script = """
import json, sys, torch
files = {"data_spec.json": ""}
model = torch.export.load("run/model.pt2", extra_files=files).module()
inputs, expected = torch.load("expected.pt")
torch.testing.assert_close([model(each) for each in inputs], expected)
assert json.loads(files["data_spec.json"])["num_classes"] == 10
assert not {"trainer", "module_maps"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_model_that_takes_len_of_its_batch_is_exported_for_any_size():
    model = """
        import torch
        class Net(torch.nn.Linear):
            def forward(self, x):
                return super().forward(x.view(len(x), -1))
        def init_model(self):
            return Net(256, 10)
    """
    trained("synthetic", write("net.py", model))
    program = torch.export.load(export_run("run")).module()
    for inputs in (torch.randn(1, 1, 16, 16), torch.randn(7, 1, 16, 16)):
        torch.testing.assert_close(program(inputs), load_run("run").model(inputs))


def test_another_context_still_scores_only_the_end_of_the_text(caplog):
    on_text()
    caplog.set_level("INFO", "modmap")
    assert evaluate_run("run", ["input.context=4"])["test_loss"] > 0
    assert f"the run's test split: {len(TEXT) // 10 // 4} samples" in caplog.text


def test_a_language_model_is_exported_for_any_length_with_its_text_gone():
    on_text()
    Path("fox.txt").unlink()
    program, ids = torch.export.load(export_run("run")).module(), torch.randint(20, (3, 5))
    torch.testing.assert_close(program(ids), load_run("run").model(ids))


def test_export_replaces_only_its_own_and_a_failure_leaves_nothing():
    model = """
        import torch
        class Net(torch.nn.Linear):
            def forward(self, x):
                return super().forward(x.flatten(1) if x.sum() > 0 else -x.flatten(1))
        def init_model(self):
            return Net(256, 10)
    """
    trained("synthetic", write("net.py", model))
    before = files_in("run")
    with pytest.raises(TrainingError, match="can't trace this model"):
        export_run("run")
    assert files_in("run") == before
    write("own.py", "def write_deployable(self, folder):\n    (folder / 'a').write_text('new')")
    write("run/export/stale", "old")
    assert [path.name for path in export_run("run", None, ["override=own.py"]).iterdir()] == ["a"]
    write("mine/notes", "kept")
    with pytest.raises(RunFolderError, match="exists already"):
        export_run("run", "mine", ["override=own.py"])
    assert files_in("mine") == {Path("mine/notes"): b"kept"}
