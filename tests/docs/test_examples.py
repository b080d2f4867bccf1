"""Every block of the README and the manual runs, and does what its page says."""

import json
import re
import runpy
import socket
import tomllib
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants

from tests.assembly.doors.conftest import install  # noqa: F401
from tests.docs import pages
from tests.docs.pages import PAGES, blocks, inline, text_of
from tests.docs.reader import file_name, follow
from tests.docs.stand_ins import hub_folder, publish_image_model, write_houses
from tests.images.kit import write_photos
from tests.language_models.kit import save_model, sentence, uneven_chats, write_lines
from tests.module_maps.experiments import write_idx_folder
from tests.pretrained import kit as pretrained
from tests.support import write
from trainer import compare_runs, get_trainer, load_run, read_metrics
from trainer.opts.load import load_opts
from trainer.studies.sweeps.grid import parse_grid

CHAT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"


@pytest.fixture(autouse=True)
def the_readmes_opts():
    write("exp.yaml", blocks("README")[0].content)


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub").absolute()))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def result(run):
    return json.loads(Path("runs", run, "result.json").read_text())


def metrics(run):
    return result(run)["metrics"]


def rows(file):
    return Path(file).read_text().splitlines()


def test_README():
    write_houses()
    write_photos(counts=(5, 5))
    write_lines(uneven_chats(4))
    publish_image_model("microsoft/resnet-50", pretrained.resnet)
    save_model(hub_folder(CHAT_MODEL))
    follow("README")
    assert metrics("exp")["test_accuracy"] > 0.9
    assert load_run("runs/sgd").opts["model"]["optimizer_py"]["name"] == "sgd"


def test_tutorial():
    """The page itself asserts that the script's weights are those of the opts."""
    accuracy = float(follow("tutorial")["python train.py"].split()[1])
    assert metrics("rings")["test_accuracy"] == pytest.approx(accuracy) and accuracy > 0.9
    assert {"train_penalty", "val_penalty", "test_penalty"} < set(metrics("penalised"))


def test_opts():
    follow("opts")
    assert result("mlp-0.001")["step"] == 2 * result("exp")["step"]
    assert metrics("fast")["test_loss"] == metrics("mine")["test_loss"] < 0.1


def test_stages():
    follow("stages")
    assert metrics("line")["test_loss"] < 0.1
    assert set(metrics("gan")) == {"train_critic_loss", "train_maker_loss", "lr", "lr_maker"}
    assert metrics("student")["test_loss"] < 0.1
    assert metrics("pairs")["test_loss"] < 3.4  # ln 32 is 3.47.


def test_data():
    wave = np.sin(np.arange(600) / 2)
    np.savetxt("earlier.txt", wave[:500])
    np.savetxt("later.txt", wave[500:])
    follow("data")
    assert metrics("forecast")["test_loss"] < wave.var() / 100
    assert metrics("exp")["test_accuracy"] > 0.9


def test_optimizers():
    follow("optimizers")
    assert metrics("harmonic")["lr"] == pytest.approx(1e-3 / 2)
    assert metrics("linear")["lr"] == pytest.approx(1e-3 / 15)


def test_meters():
    follow("meters")
    assert set(re.findall(r"# (test_\w+)", text_of("meters"))) < set(metrics("scored"))
    wrong = 256 * (1 - metrics("scored")["test_f1_micro"])
    assert metrics("mine")["test_mistakes"] == round(wrong)
    assert "test_median_score" in metrics("mine")


def test_callbacks():
    follow("callbacks")
    assert result("good")["step"] < result("watched")["step"] < 20 * 7
    *earlier, last = [row["val_loss"] for row in read_metrics("runs/good") if "val_loss" in row]
    assert last < 0.5 < min(earlier)


def test_doors(install):  # noqa: F811
    files = {file_name(block): block.content for block in blocks("doors")}
    points = tomllib.loads(files["pyproject.toml"])["project"]["entry-points"]
    install("more_optimizers", files["more_optimizers.py"], **points["modmap.module_maps"])
    printed = follow("doors")
    assert "Points on a line." in printed["modmap show line --map parts.py"]
    for name in ("line", "adagrad", "noise", "adamax"):
        run = load_run(f"runs/{name}")
        assert run.model.weight.item() == pytest.approx(2, abs=0.2)
        assert run.result["signed"] and metrics(name)["test_worst"] < 0.3
        assert any("slope" in row for row in read_metrics(f"runs/{name}"))


def test_modules():
    write_idx_folder("fashion", side=28)
    follow("modules")


def test_runs():
    follow("runs")
    assert (result("exp")["step"], result("exp.old")["step"]) == (3 * 16, 4 * 16)


def test_using():
    write_houses()
    write("numbers.txt", "3 -3\n-3 3\n")
    printed = follow("using")
    assert len(rows("predictions.csv")) == len(rows("new_rows.csv"))
    assert re.findall(r"^\d", printed["modmap predict runs/exp numbers.txt"], re.M) == ["1", "0"]


def test_tables():
    write_houses()
    *_, price = follow("tables").values()
    assert len(rows("prices.csv")) == len(rows("new_rows.csv"))
    assert 3000 * 40 < float(price) < 3000 * 200


def test_images():
    for seed, folder in enumerate(("photos", "new_photos", "other_photos")):
        write_photos(folder, (5, 5), seed)
    publish_image_model("microsoft/resnet-50", pretrained.resnet)
    publish_image_model("facebook/dinov2-small", pretrained.vit)
    follow("images")
    assert len(rows("predictions.csv")) == 1 + 10


def test_language_models():
    save_model(hub_folder(CHAT_MODEL))
    for name in ("distilbert/distilgpt2", "openai-community/gpt2"):
        save_model(hub_folder(name), template=None)
    write_lines(uneven_chats(3), "other_chats.jsonl")
    write("corpus/book.txt", sentence(0, 400))
    Path("others").mkdir()
    (np.arange(1000, dtype="<u2") % 300).tofile("others/train.bin")
    follow("language_models")


def test_pretrained():
    pretrained.bert(hub_folder("distilbert/distilbert-base-uncased"))
    pretrained.gpt2(hub_folder("distilbert/distilgpt2"))
    for name in ("reviews.csv", "new_reviews.csv"):
        pretrained.write_reviews(name, header=("text", "label"))
    write_lines([{"text": "a good film", "label": "happy"}], "more_reviews.jsonl")
    follow("pretrained")


def test_reports():
    follow("reports")
    assert "Any text, shown as a sample." in Path("runs/mine/report.html").read_text()


def test_sweeps():
    _, widths, _ = follow("sweeps").values()
    assert [len(setting.runs) for setting in compare_runs(["runs/exp"]).settings] == [2] * 4
    assert Path("runs/exp", re.search(r"`(optimizer=\S+)/`", text_of("sweeps"))[1]).is_dir()
    assert len({float(line.rpartition("} ")[2]) for line in widths.splitlines()}) == 4
    assert len(list(Path("runs/search").iterdir())) >= 5  # Optuna prunes none of its first five.
    for span in inline("sweeps", "code_inline"):
        if argument := re.fullmatch(r"--grid '(.*)'", span.content):
            ((key, values),) = parse_grid([argument[1]]).items()
            trials = [get_trainer(load_opts("exp.yaml", (), [(key, v)]).plain()) for v in values]
            assert len({repr(trial.opts) for trial in trials}) == len(values) > 1


def test_verify():
    follow("verify", failing=["modmap verify exp.yaml forward=masked.py"])
    runpy.run_path("test_stages.py")["test_my_stages"]()


def test_hosts():
    with socket.create_server(("127.0.0.1", 0)) as free:
        write("address", f"127.0.0.1 {free.getsockname()[1]}")
    follow("hosts")


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p) and f"test_{p}" not in globals()])
def test_a_page_that_needs_no_other_files(page):
    follow(page)


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("```text\nA picture\n```", "no known sort"),
        ("```yaml\nseed: 1\n```", "no known sort"),
        ("    modmap list", "no known sort"),
        ("```python\n# unused.py\n```", "no other block"),
        ("```sh\nmake\n```", "no test covers"),
        ("```sh\nmodmap run exp.yaml sed=1\n```", "sed"),
        ("```console\n$ modmap list optimizer\nadagrad\n```", "isn't in"),
    ],
)
def test_no_example_escapes(block, complaint, monkeypatch):
    Path("new.md").write_text(block)
    monkeypatch.setitem(pages.PAGES, "new", Path("new.md"))
    with pytest.raises(AssertionError, match=complaint):
        follow("new")
