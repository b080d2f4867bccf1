import shlex
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.store.harness import (
    RUN,
    command,
    contents,
    crash_at,
    make_project,
    outcome,
    stop_at,
    take_notes,
    train,
    undisturbed,
    weights,
)
from tests.support import write
from trainer import RunFolderError, get_trainer, read_metrics


def test_another_rate_is_refused_with_a_command_that_starts_from_the_checkpoint():
    make_project()
    stop_at(7)
    before = contents()
    refused = command("optimizer.lr=0")
    assert refused.status == 2 and "Traceback" not in refused.output
    assert "model.optimizer_py.lr: 0.01 -> 0.0" in refused.output

    offered = shlex.split(refused.output.splitlines()[-1])
    assert offered[:3] == ["modmap", "run", "exp.json"]
    assert command(*offered[3:]).status == 0
    saved = load_file(RUN / "checkpoints/step-7/model.safetensors")
    assert torch.equal(load_file("run-2/model.safetensors")["0.weight"], saved["0.weight"])
    assert contents() == before


def test_the_offer_for_a_finished_run_is_of_its_final_weights():
    make_project(output={"best": {"metric": "test_loss", "mode": "max"}})
    assert train()["best_step"] < 12
    with pytest.raises(RunFolderError) as refused:
        train("optimizer.lr=0")
    train("optimizer.lr=0", *refused.value.fork_overrides)
    weights = [load_file(f"{folder}/model.safetensors")["0.weight"] for folder in ("run", "run-2")]
    assert torch.equal(*weights)


@pytest.mark.parametrize("is_finished", [False, True])
def test_whatever_changes_the_results_is_refused_by_its_key(is_finished):
    make_project()
    train() if is_finished else stop_at(7)
    before = contents()
    for change in [
        "seed=1",
        "input.val=0.2",
        "input.input_name_py.size=24",
        "model.model_name_py.width=9",
        "model.optimizer_py=adam",
        "model.additional_override_py=no_test",
        "epoch_iter.global_batch_size=5",
        "epoch_iter.shuffle=false",
        "epoch_iter.num_steps=6",
        "runtime.precision=bf16",
        "user.anything=1",
    ]:
        with pytest.raises(RunFolderError, match=change.partition("=")[0]):
            train(change)
        assert contents() == before, change


def test_an_edit_to_the_folders_own_opts_file_is_a_change_too():
    make_project()
    stop_at(7)
    file = RUN / "opts.json"
    sound = file.read_text()
    file.write_text(sound.replace('"lr": 0.01', '"lr": 0.5'))
    with pytest.raises(RunFolderError, match=r"lr: 0.01 -> 0.5"):
        get_trainer(file).run()
    file.write_text(sound.replace('"num_steps": 12', '"num_steps": 14'))
    assert get_trainer(file).run()["step"] == 14


def test_the_folders_opts_file_repeats_the_experiment():
    make_project()
    train()
    get_trainer(RUN / "opts.json", ["output.folder=again"]).run()
    assert outcome("again") == outcome()


def test_logging_and_checkpointing_may_change():
    make_project()
    stop_at(7)
    train(
        "output.log_every_steps=5", "output.checkpoint_every_steps=1", "output.keep_checkpoints=3"
    )
    assert weights() == undisturbed()[0]
    assert [row["step"] for row in read_metrics(RUN)][6:] == [7, 10, 12]


def test_another_micro_batch_keeps_the_global_batch_and_is_logged():
    make_project(epoch_iter={"global_batch_size": None, "batch_per_device": 4})
    undisturbed()
    order = take_notes("trained")
    stop_at(7)
    train("epoch_iter.batch_per_device=2")
    assert take_notes("trained") == order
    assert "batch_per_device: 4 -> 2" in read_metrics(RUN)[7]["note"]


def test_other_kernels_are_logged():
    make_project()
    stop_at(7)
    train("runtime.speed=off")
    assert "rounding may differ" in read_metrics(RUN)[7]["note"]


FROM_FILES = """
    class Listed(Noisy):
        def __init__(self, split, folder):
            self.split, self.files = split, sorted(map(str, folder.iterdir()))
            self.rows = torch.tensor([[float(Path(f).read_text())] * 4 for f in self.files])

    def get_input_dataset(self, split, *, folder: Path):
        return Listed(split, folder / split)
"""


def make_project_with_files(folder="."):
    make_project(
        FROM_FILES, folder, input={"input_name_py": {"name": "stages.py", "folder": "data"}}
    )
    for number in range(8):
        for split in ("train", "test"):
            write(f"{folder}/data/{split}/{number}.txt", f"0.{number}")


@pytest.mark.parametrize(("split", "name"), [("train", 3), ("train", 8), ("test", 3)])
def test_changed_data_is_refused(split, name):
    make_project_with_files()
    stop_at(7)
    before = contents()
    write(f"data/{split}/{name}.txt", "0.9")
    with pytest.raises(RunFolderError, match=f"the {split} split has changed"):
        train(accept_changed_code=True)
    assert contents() == before


def test_changed_data_before_any_checkpoint_moves_the_log_aside():
    make_project_with_files()
    crash_at(7)
    before = contents()
    write("data/train/3.txt", "0.9")
    train()
    assert contents("run.old") == before
    assert outcome() == undisturbed()


def test_changed_code_is_refused_until_accepted_and_then_logged():
    make_project("import helper")
    write("helper.py", "SCALE = 1")
    stop_at(7)
    write("helper.py", "SCALE = 20")
    refused = command()
    assert refused.status == 2 and "helper.py has changed" in refused.output
    assert "--accept-changed-code" in refused.output
    stop_at(9, accept_changed_code=True)
    train()
    assert "helper.py" in read_metrics(RUN)[7]["note"]


def test_moved_project_resumes_and_still_notices_changed_code(monkeypatch, tmp_path):
    make_project_with_files("first")
    monkeypatch.chdir("first")
    expected = undisturbed()
    stop_at(7)
    monkeypatch.chdir((tmp_path / "first").rename(tmp_path / "sécond place"))
    sound = Path("stages.py").read_text()
    Path("stages.py").write_text(sound.replace("0.3", "0.45"))
    with pytest.raises(RunFolderError, match=r"stages\.py has changed"):
        train()
    Path("stages.py").write_text(sound)
    train()
    assert outcome() == expected
