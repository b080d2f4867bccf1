import codecs
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.module_maps.experiments import assemble, logged, stop_at, train
from tests.reports.kit import FailAt, Page, command
from tests.support import ROOT, write
from trainer import draw_report


def files(folder="run"):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def trained_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reported") / "run"
    train(f"output.folder={folder}", output="report")
    return folder


@pytest.fixture
def a_run(trained_once):
    shutil.copytree(trained_once, "run")


def test_it_holds_the_results_curves_stages_plan_and_versions():
    result = assemble("input.val=true", "optimizer.lr=0.0123", output="report", steps=4).run()
    page = Page()
    assert result["report"] == "report.html"
    assert page.having("svg", "aria-label") == ["loss", "accuracy", "lr", "samples per second"]
    assert f"test_loss {result['metrics']['test_loss']:#.4g}" in page.text
    assert "optimizer sgd lr 0.0123" in page.text and "input.val true" in page.text
    assert f"torch {torch.__version__} modmap " in page.text
    plan = json.loads(Path("run/speed.json").read_text())
    assert plan and all(entry["reason"] in page.texts for entry in plan.values())


def test_a_resume_is_marked_and_leaves_the_log_and_the_result_as_they_would_be():
    train("output.folder=whole", output="report", steps=8)
    stop_at(2, output="report", steps=8)
    assert "stopped step 2 of 8" in Page(draw_report("run")).text
    train(output="report", steps=8)
    assert {mark["x1"] for mark in Page().of_class("resumed")} == {"25.0%"}
    assert not Page("whole/report.html").of_class("resumed")
    for name in ("metrics.jsonl", "result.json", "findings.json"):
        assert Path("run", name).read_bytes() == Path("whole", name).read_bytes()
    timing = list(map(json.loads, Path("run/timing.jsonl").read_text().splitlines()))
    assert {entry["start"]: entry["samples"] for entry in timing} == {0: 2 * 8, 1: 6 * 8}


def test_the_test_score_of_the_best_weights_is_shown_at_their_step():
    opts = json.dumps(assemble(output="report", steps=8).opts)
    worst = "input.val=true", "output.best={metric: val_loss, mode: max}"
    printed = command("run", write("exp.json", opts), *worst).stdout
    best = json.loads(Path("run/result.json").read_text())["best_step"]
    assert best < 8 and f"test {logged('test_loss')[0]:#.4g} at step {best}" in Page().texts
    assert "best weights  test_loss" in printed and "step 8  test_loss" not in printed


def test_the_git_commit_is_that_of_the_repository_with_the_users_code():
    source = write("project/own.py", "def fun_conclude_operator(self): pass\n")
    git = ["git", "-C", "project", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for words in ("init -q", "add .", "commit -q --no-gpg-sign -m first", "rev-parse HEAD"):
        commit = subprocess.check_output([*git, *words.split()], text=True).strip()
    train(f"override={source}", output="report")
    assert commit in Page().texts and "uncommitted" not in Page().text
    write(source, "def fun_conclude_operator(self): return\n")
    train(f"override={source}", "output.folder=edited", output="report")
    assert f"{commit} , with uncommitted changes" in Page("edited/report.html").text


def test_a_live_run_is_drawn_and_nothing_else_in_its_folder_changes():
    class Look:
        def on_step(self, trainer):
            if trainer.step == 3:
                write("run/.partial/being_written", "x")
                before = files()
                assert command("report", "run").stdout.strip() == "run/report.html"
                assert files() == {**before, Path("run/report.html"): Page().source.encode()}

    assemble("epoch_iter.num_train_iteration_per_test=9", steps=4).run(watchers=[Look()])
    assert "unfinished step 2 of 4" in Page().text
    assert f"train_loss {logged('train_loss')[1]:#.4g}" in Page().text


def test_a_crashed_run_shows_why_and_no_secret():
    secrets = {
        "user.wandb_api_key": "first-hush-1",
        "user.hub.authToken": "second-hush",
        "user.password": "90210777",
        "user.copy": "${user.wandb_api_key}",
        "user.store": "postgres://me:third-hush@localhost/db",
        "user.link": "https://example.com/data?sig=fourth-hush",
        "user.harmless": "hf_" + "Hush0" * 7,
    }
    kept = "user.tokenizer=gpt2", "user.max_tokens=512", "user.pad_token=[PAD]x"
    trainer = assemble(*map("=".join, secrets.items()), *kept, steps=4)
    with pytest.raises(RuntimeError):
        trainer.run(watchers=[FailAt(3, "refused second-hush")])
    page = Page(draw_report("run", "elsewhere.html"))
    assert "failed step 2 of 4" in page.text and "RuntimeError: refused (hidden)" in page.text
    assert "hush" not in page.source.lower() and "90210777" not in page.source
    assert all(each.replace("=", " ") in page.text for each in kept)


def test_a_released_run_is_drawn_and_compared_without_torch():
    shutil.copytree(ROOT / "tests/store/released/format_1", "run")
    code = """if True:
        import sys
        from trainer import compare_runs, draw_report
        from trainer.cli.main import main
        for words in ("report run", "compare run --csv --html both.html", "compare run"):
            main(words.split(), standalone_mode=False)
        assert not {"torch", "numpy", "matplotlib"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    assert "test_perplexity 5.019" in Page().text and "git commit not recorded" in Page().text


def test_a_million_steps_make_a_light_page_that_keeps_a_lone_spike(a_run):
    rows = ({"step": n, "train_loss": 1 + n % 7 / 70} for n in range(10, 1_000_001, 10))
    rows = ({**row, "train_loss": 9.0} if row["step"] == 654_320 else row for row in rows)
    Path("run/metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    page = Page(draw_report("run"))
    (line,) = page.of_class("extremes")
    points = [tuple(map(float, point.split(","))) for point in line["d"][1:].split()]
    assert [x for x, y in points if y > 90] == [65.4] and len(page.source) < 50_000


def test_a_thousand_evaluations_of_a_long_run_make_light_pages(a_run):
    rows = [{"step": n, "train_loss": 1 / n, "lr": n % 7} for n in range(10, 200_001, 10)]
    for row in rows[19::20]:
        row |= {"val_loss": 2 / row["step"], "val_accuracy": row["step"] % 11, "val_f1": [0.5] * 99}
    Path("run/metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    command("compare", "run", "--html", "all.html")
    for page in map(Page, (draw_report("run"), "all.html")):
        assert len(page.of_class("extremes")) == 4 and len(page.source) < 64_000
        assert "200k" in page.texts


def test_files_that_an_editor_saved_give_the_same_pages(a_run):
    write("sweep.json", '{"format": 1,\n"trials": {"lost": {"status": "failed"}}}\n')

    def shown():
        compared = command("compare", ".", "--json", "--html", "all.html")
        return compared.output, Page("all.html").source, Page(draw_report("run")).source

    before = shown()
    for file in [Path("sweep.json"), *Path("run").glob("*.json*")]:
        lines = file.read_bytes().replace(b"\n  ", b"\n\t").replace(b"\n", b"\r\n")
        file.write_bytes(codecs.BOM_UTF8 + lines)
    assert shown() == before and '"lost"' in before[0] and "Confusion matrix" in before[2]


@pytest.mark.parametrize("words", ["report run --to", "compare run --html"])
def test_only_a_page_of_modmap_is_replaced(words, a_run, monkeypatch):
    write("index.html", "<!doctype html><title>My own</title>")
    Path("link.html").symlink_to("index.html")
    before = files(".")
    for name in ("index.html", "link.html"):
        assert f"{name} exists" in command(*words.split(), name, status=2).stderr
    assert files(".") == before
    monkeypatch.setenv("HOME", str(Path.cwd()))
    write("empty.html", "")
    write("earlier.html", Page().source + "stale")
    for name in ("empty.html", "earlier.html"):
        command(*words.split(), f"~/{name}")
        assert Page(name).source.endswith("</html>")


@pytest.mark.parametrize(
    "name", ["run.json", "metrics.jsonl", "timing.jsonl", "speed.json", "findings.json"]
)
@pytest.mark.parametrize("content", [b"", b"[1]\n", b'{"step": 2, "a": \xff'])
def test_a_damaged_file_costs_only_its_part(name, content, a_run):
    Path("run", name).write_bytes(content)
    command("report", "run")
    assert ("damaged" if name == "run.json" else "finished") in Page().texts


def test_what_is_no_run_or_no_page_is_refused(a_run):
    before = files()
    assert "isn't a run folder" in command("report", ".", status=2).output
    assert ".html" in command("report", "run", "--to", "run/run.json", status=2).output
    assert "can't write" in command("report", "run", "--to", "no/such.html", status=2).output
    assert files() == before


def test_a_page_that_cant_be_written_doesnt_fail_the_run(caplog):
    source = "def fun_conclude_operator(self): (self.folder / 'report.html').mkdir()"
    train(f"override={write('block.py', source)}", output="report")
    assert Path("run/result.json").exists() and "wasn't written" in caplog.text
