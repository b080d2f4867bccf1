import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.module_maps.experiments import assemble, stop_at, train
from tests.reports.kit import FailAt, Page, command
from tests.support import write
from trainer import compare_runs
from trainer.cli import comparison_display


def run(folder, *overrides):
    return train(f"output.folder={folder}", *overrides).metrics


def test_seeds_are_averaged_and_only_what_differs_is_shown():
    losses = {
        lr: [run(f"s/{lr}/{n}", f"optimizer.lr={lr}", f"seed={n}")["test_loss"] for n in range(3)]
        for lr in (0.1, 1e-5)
    }
    found = json.loads(command("compare", "s", "s/0.1/1", "--json").stdout)
    assert [each["opts"] for each in found["settings"]] == [
        {"optimizer.lr": x} for x in (1e-5, 0.1)
    ]
    rows = list(csv.DictReader(io.StringIO(command("compare", "s", "--csv").stdout)))
    for setting, row in zip(found["settings"], rows, strict=True):
        own = losses[setting["opts"]["optimizer.lr"]]
        expected = {"mean": np.mean(own), "std": np.std(own, ddof=1), "count": 3}
        assert setting["metrics"]["test_loss"] == pytest.approx(expected)
        assert {k: float(row[f"test_loss_{k}"]) for k in expected} == pytest.approx(expected)
        records = [json.loads(Path(r["folder"], "run.json").read_text()) for r in setting["runs"]]
        seconds = [record["starts"][0]["seconds"] for record in records]
        assert setting["seconds"]["mean"] == pytest.approx(np.mean(seconds))
        assert f"{np.mean(own):#.4g} ± " in command("compare", "s").stdout


def test_a_swap_is_its_name_and_the_shared_options_that_differ():
    run("a", "optimizer.lr=0.1", "optimizer.weight_decay=0")
    swapped = "optimizer=adamw", "optimizer.lr=0.2", "optimizer.weight_decay=0"
    run("b", *swapped, "algorithms=[label_smoothing]", "user.x=1")
    assert set(compare_runs(["a", "b"]).keys) == {
        "optimizer",
        "optimizer.lr",
        "algorithms",
        "user.x",
    }


def test_runs_that_didnt_finish_are_named_and_never_averaged():
    loss = run("s/done")["test_loss"]
    stop_at(1, "output.folder=s/stopped", "seed=1")
    with pytest.raises(RuntimeError):
        assemble("output.folder=s/failed", "seed=2").run(watchers=[FailAt(2)])
    run("s/killed", "seed=3"), Path("s/killed/result.json").unlink()
    run("s/damaged", "seed=4"), write("s/damaged/run.json", "{")
    run("s/done.old", "seed=5")
    (setting,) = compare_runs("s").settings
    assert vars(setting.metrics["test_loss"]) == {"mean": loss, "std": None, "count": 1}
    shown = command("compare", "s", "--html", "page.html").stdout
    for line in ("1 of 4", "stopped: stopped", "failed: failed", "killed: unfinished", "of luck"):
        assert line in shown
    assert "damaged: damaged" in shown and "damaged s/damaged" in Page("page.html").text
    assert "1 damaged,s/damaged" in command("compare", "s", "--csv").stdout


def test_the_time_of_a_resumed_run_is_that_of_all_its_starts():
    stop_at(1), train()
    last = json.loads(Path("run/run.json").read_text())["starts"][-1]["seconds"]
    assert compare_runs("run").settings[0].seconds.mean > last


def test_a_repeated_seed_or_other_code_is_no_further_sample():
    run("a"), shutil.copytree("a", "copy")
    assert [s.opts for s in compare_runs(".").settings] == [{"folder": "a"}, {"folder": "copy"}]
    for seed in (0, 1):
        source = write("own.py", f"def fun_conclude_operator(self): return {seed}")
        run(f"code/{seed}", f"override={source}", f"seed={seed}")
    assert compare_runs("code").keys == ["code"]


def test_what_follows_the_seed_or_the_folder_makes_no_row():
    own = "user.split_seed=${seed}", "user.dump=${output.folder}/dump"
    for seed in (1, 2):
        run(
            Path(f"s/{seed}").absolute(),
            f"seed={seed}",
            *own,
            f"callbacks=[{{name: tensorboard, folder: tb{seed}}}]",
        )
        run(f"depths/{seed}", f"seed={seed}", f"user.depth={seed}")
    (setting,) = compare_runs("s").settings
    assert setting.metrics["test_loss"].count == 2
    assert compare_runs("depths").keys == ["user.depth"]


def test_an_edit_between_two_settings_is_shown_beside_their_opts():
    for lr in (0.1, 0.2):
        source = write("own.py", f"def fun_conclude_operator(self): return {lr}")
        run(f"s/{lr}", f"override={source}", f"optimizer.lr={lr}")
    assert compare_runs("s").keys == ["optimizer.lr", "code"]


def test_an_option_is_not_lost_behind_a_key_of_its_section_or_taken_for_a_secret():
    source = write("own.py", "def assembleAllOutputs(self, *, best: str): return {}")
    for seed, word in enumerate(("coarse", "fine")):
        own = f"output.gen_output_py={{name: {source}, best: {word}}}", f"user.label_key={word}"
        run(f"s/{word}", f"seed={seed}", *own)
    assert [each.opts for each in compare_runs("s").settings] == [
        {"output.gen_output_py.best": word, "user.label_key": word} for word in ("coarse", "fine")
    ]


def test_users_text_stays_text_and_secrets_stay_hidden():
    run("a", "user.note==SUM(1)", "user.token=first-hush")
    run("b", "user.note=[red]\x1b[2J", "user.token=second-hush")
    table, sheet, data = (
        command("compare", ".", *flags).stdout for flags in ([], ["--csv"], ["--json"])
    )
    assert r"[red]\x1b[2J" in table and "'=SUM(1)" in sheet
    assert "hush" not in table + sheet + data and "user.token" in table


def test_a_wide_table_goes_on_below_with_no_cell_cut(monkeypatch):
    for n in range(4):
        long = (f"user.{name}_of_some_length={name}-value-{n // 2}" for name in "abcd")
        run(f"s/{n}", f"seed={n}", "input.val=true", *long)
    whole = command("compare", "s").stdout.splitlines()
    monkeypatch.setattr(comparison_display, "line_width", lambda: 80)
    narrow = command("compare", "s").stdout
    assert max(map(len, narrow.splitlines())) <= 80 < len(whole[1])
    assert all(cell.strip() in narrow for row in whole[1:] for cell in row.split("  "))


def test_a_folder_without_runs_is_refused():
    assert ". holds no run" in command("compare", ".", status=2).output
    assert "gone isn't a folder" in command("compare", "gone", status=2).output
