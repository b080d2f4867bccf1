import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.store.harness import (
    RUN,
    command,
    contents,
    crash_at,
    finish,
    make_project,
    outcome,
    signal_at,
    start,
    stop_at,
    take_notes,
    train,
    undisturbed,
)
from tests.support import MODMAP, write
from trainer import RunFolderError, get_trainer


def test_of_two_commands_started_at_once_one_is_refused():
    code = """
        def fun_per_epoch_b4RunNet(self, epoch):
            while not Path("go").exists():
                __import__("time").sleep(0.02)
    """
    make_project(code)
    both = {log: start(log=log) for log in ("a.txt", "b.txt")}
    try:
        deadline = time.monotonic() + 120
        while all(p.is_alive() for p in both.values()) and time.monotonic() < deadline:
            time.sleep(0.02)
        with pytest.raises(RunFolderError, match="in use"):
            train(fresh=True)
    finally:
        Path("go").touch()
    ran, refused = sorted((finish(p, log) for log, p in both.items()), key=lambda r: r.status)
    assert (ran.status, refused.status) == (0, 2)
    assert f"{RUN.absolute()} is in use" in refused.output
    assert outcome() == undisturbed()


def test_a_finished_folder_holds_the_documented_files():
    make_project(output={"gen_output_py": "report"})
    train()
    names = {"opts.json", "run.json", "metrics.jsonl", "result.json", "model.safetensors"}
    names |= {"timing.jsonl"}
    assert set(os.listdir(RUN)) - {".lock"} == names | {"checkpoints", "report.html", "speed.json"}


def test_a_project_with_accents_in_its_path_resumes_under_an_ascii_locale(monkeypatch):
    make_project(folder="été 1", user={"note": "déjà ✓"})
    monkeypatch.chdir("été 1")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    stop_at(7)
    subprocess.run([MODMAP, "run", "exp.json"], env=os.environ | ascii_only, check=True)
    assert len(take_notes("trained")) == 12 * 4
    assert outcome() == undisturbed()


def test_fresh_moves_each_earlier_run_aside_whole():
    make_project()
    train(fresh=True)
    first = contents()
    stop_at(3, "seed=1", fresh=True)
    second = contents()
    take_notes("trained")
    assert command("--fresh").status == 0
    assert len(take_notes("trained")) == 12 * 4
    assert sorted(map(str, Path().glob("run*"))) == ["run", "run.old", "run.old-2"]
    assert (contents("run.old"), contents("run.old-2")) == (first, second)


def test_fresh_resumes_on_a_requeue(monkeypatch):
    make_project()
    train("seed=1")
    monkeypatch.setenv("SLURM_JOB_ID", "41")
    stop_at(7, fresh=True)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    train(fresh=True)
    assert len(take_notes("trained")) == 2 * 12 * 4
    assert sorted(map(str, Path().glob("run*"))) == ["run", "run.old"]


def test_fresh_keeps_a_link_to_the_folder():
    make_project()
    Path("scratch/real").mkdir(parents=True)
    RUN.symlink_to("scratch/real")
    train()
    before = contents()
    train("seed=1", fresh=True)
    assert RUN.is_symlink() and contents("scratch/real.old") == before != contents()


def test_fresh_does_not_move_the_weights_that_it_is_to_start_from():
    make_project()
    train()
    before = contents()
    with pytest.raises(RunFolderError, match="init_from lies in"):
        train("model.init_from=run", fresh=True)
    assert contents() == before


@pytest.mark.parametrize("fresh", [False, True])
@pytest.mark.parametrize(
    "name", ["notes.txt", "film.mp4.partial", "run.json", "model.safetensors", "checkpoints/a.pt"]
)
def test_a_folder_that_is_not_a_run_is_refused_and_untouched(name, fresh):
    make_project()
    write(RUN / name, '{"mine": 1}')
    with pytest.raises(RunFolderError, match=r"aren't a run|isn't the record"):
        train(fresh=fresh)
    assert contents() == {name: b'{"mine": 1}'} and len(os.listdir(RUN)) == 1


def test_a_file_in_place_of_the_folder_is_refused():
    make_project()
    write(RUN, "mine")
    with pytest.raises(RunFolderError, match="can't use"):
        train()
    assert RUN.read_text() == "mine"


def test_a_run_that_fails_before_it_logs_leaves_no_folder():
    make_project()
    crash_at(1)
    assert not RUN.exists()


def test_a_run_killed_before_its_first_checkpoint_starts_again_in_place(caplog):
    make_project()
    signal_at(7, signal.SIGKILL)
    command()
    train()
    assert "has no checkpoint" in caplog.text and not Path("run.old").exists()
    assert outcome() == undisturbed()


@pytest.mark.parametrize("change", ["seed=1", "epoch_iter.num_steps=3", "code"])
def test_a_log_with_no_checkpoint_is_not_replaced_by_another_experiments(change):
    make_project()
    crash_at(7)
    before = contents()
    if change == "code":
        make_project("EDITED = True")
    train(*([] if change == "code" else [change]))
    assert contents("run.old") == before


def test_final_weights_are_not_replaced_when_the_checkpoints_are_gone():
    make_project()
    result = train()
    shutil.rmtree(RUN / "checkpoints")
    assert train() == result
    with pytest.raises(RunFolderError, match="no checkpoint to go on from"):
        train("epoch_iter.num_steps=20")
    (RUN / "result.json").unlink()
    before = contents()
    train()
    assert contents("run.old") == before


def test_one_trainer_can_be_run_again_after_a_stop():
    make_project()
    trainer = get_trainer("exp.json")
    signal_at(7, signal.SIGTERM)
    with pytest.raises(SystemExit):
        trainer.run()
    trainer.run()
    assert outcome() == undisturbed()
