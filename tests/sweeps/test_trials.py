"""Trials are the runs that they would be alone, whatever the others do."""

import json
import os
from pathlib import Path

import pytest
import torch

from tests.support import write
from tests.sweeps.kit import OPTS, files_in, recorded, starts, weights, weights_alone
from trainer import OptsError, RunFolderError, compare_runs, load_run, registerModuleMap, sweep

MISCHIEF = """
    import os, pathlib, signal, torch

    def fun_per_epoch_b4RunNet(self, epoch, *, does: str):
        if does == "leak":
            torch.nn.Linear.reset_parameters = lambda layer: torch.nn.init.ones_(layer.weight)
        if does == "raise":
            raise ZeroDivisionError("planted")
        if does == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if does == "edit":
            pathlib.Path(__file__).write_text("def fun_per_epoch_b4RunNet(self, epoch, **_): pass")
"""


def test_no_trial_harms_another(caplog, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    write("mischief.py", MISCHIEF)
    grid = {"override.does": ["leak", "raise", "die", "nothing", "edit", "more"]}
    trials = sweep(OPTS, grid, overrides=["override=mischief.py"], jobs=1)
    leak, raised, died, plain, edit, late = trials
    assert [each.status for each in (leak, plain, edit)] == ["finished"] * 3
    assert weights(plain.folder) == weights_alone()
    assert plain.result == json.loads((plain.folder / "result.json").read_text())
    errors = ["ZeroDivisionError: planted", "killed by signal 9", "edited after the sweep began"]
    for trial, error in zip((raised, died, late), errors, strict=True):
        assert trial.status == recorded()[trial.name]["status"] == "failed"
        assert error in trial.error and error in recorded()[trial.name]["error"]
        assert error in caplog.text
    assert 'mischief.py", line 7' in raised.log.read_text()
    left_out = {run.folder.name: run.status for run in compare_runs("sweep").left_out}
    assert left_out == {raised.name: "failed", died.name: "unfinished", late.name: "failed"}


def test_a_grown_sweep_trains_only_its_new_trials_and_a_changed_one_is_refused(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.save(torch.randn(64, 8), "x.pt")
    file = Path("x.pt").absolute()

    def get_input_dataset(self, split):
        x = torch.load(file)
        return torch.utils.data.TensorDataset(x, (x[:, 0] > 0).long()) if split != "val" else None

    registerModuleMap({"mine": {"get_input_dataset": get_input_dataset}})
    common = ["input=mine", "seed=5"]
    grid = {"optimizer.lr": [0.1], "optimizer": ["sgd"]}
    (first,) = sweep(OPTS, grid, overrides=common)
    before = files_in(first.folder)
    grown = sweep(OPTS, {**grid, "optimizer": ["adamw", "sgd"]}, 2, overrides=common)
    assert files_in(first.folder) == before and grown[1] == first
    assert [tuple(each.values.values()) for each in grown] == [
        (seed, 0.1, name) for seed in (5, 6) for name in ("adamw", "sgd")
    ]
    for trial in grown:
        own = [f"{key}={value}" for key, value in trial.values.items()]
        assert weights(trial.folder) == weights_alone("input=mine", *own)
    assert len({weights(trial.folder) for trial in grown}) == 4

    before = files_in("sweep")
    with pytest.raises(OptsError, match=r"other opts:\s+model.model_name_py.dropout") as refusal:
        sweep(OPTS, grid, 3, overrides=[*common, "model.dropout=0.5"])
    assert len(refusal.value.problems) == 1
    torch.save(torch.randn(64, 8), "x.pt")
    with pytest.raises(RunFolderError, match="the train split has changed"):
        sweep(OPTS, grid, 3, overrides=common)
    assert files_in("sweep") == before


def test_trials_with_two_threads_and_with_two_ranks_after_an_earlier_sweep(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    write("sweep/sweep.json", '{"format": 1, "trials": {"earlier": {}}}')
    wide, lines = ["model.hidden=[512,512]", "model.dropout=0", "optimizer=sgd"], []
    expected = weights_alone(*wide, threads=2)  # So this process has used its thread pool.
    grid = {"distributed.num_cpus": [1, 2]}
    one, two = sweep(OPTS, grid, overrides=wide, fresh=True, progress=lines.append)
    assert "1 at a time, with 1 or 2 threads a rank" in lines[0]
    layouts = [(s["layout"]["ranks"], s["threads"]) for t in (one, two) for s in starts(t.folder)]
    assert layouts == [(1, 2), (2, 1)]
    assert weights(one.folder) == expected
    torch.testing.assert_close(*(load_run(t.folder).model.state_dict() for t in (one, two)))
    assert [*recorded("sweep.old"), *recorded()] == ["earlier", one.name, two.name]
