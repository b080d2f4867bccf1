"""Every command, in a project whose names have accents and spaces."""

import json
import shlex
import tempfile
from pathlib import Path

import pytest
import torch

from tests.language_models.kit import save_model
from tests.reports.kit import Page, command
from tests.support import modmap, write
from trainer import load_run

OPTS, RUN = "mes réglages/Expérience n°1.YAML", "runs/Expérience n°1"
DATA = """
    import torch
    from torch.utils.data import TensorDataset

    def get_input_dataset(self, split):
        x = torch.randn(32, 2)
        return TensorDataset(x, (x[:, 0] > 0).long())

    def make_predictions(self, source):
        return {"prediction": open(source, encoding="utf-8").read().split()}
"""


@pytest.fixture(autouse=True)
def project(monkeypatch):
    for folder in ("Zoë's 猫 project", "für später"):
        Path(folder).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("für später").absolute()))
    monkeypatch.chdir("Zoë's 猫 project")
    write("mes réglages/données brutes.py", DATA)
    write(
        OPTS,
        """
        input: {input_name_py: données brutes.py}
        model: {model_name_py: mlp, forward_pass_py: classification, optimizer_py: sgd}
        epoch_iter: {num_steps: 4, global_batch_size: 8}
        """,
    )


def test_a_run_is_made_and_used():
    advice = command("new", "model", "mes modèles/réseau é").stdout.splitlines()[-1]
    command("run", OPTS, *shlex.split(advice)[3:])
    logged = json.loads(Path(RUN, "result.json").read_text())["metrics"]
    assert json.loads(command("eval", RUN, "--json").stdout)["test_loss"] == logged["test_loss"]
    assert command("predict", RUN, write("à voir.txt", "été 猫")).stdout == "prediction\nété\n猫\n"
    command("export", RUN, "--to", "à livrer/modèle 1.pt2")
    inputs, program = torch.randn(3, 2), torch.export.load("à livrer/modèle 1.pt2").module()
    torch.testing.assert_close(program(inputs), load_run(RUN).model(inputs))
    assert command("report", RUN, "--to", "résumé 1.HTML").stdout == "résumé 1.HTML\n"
    assert "Expérience n°1" in Page("résumé 1.HTML").texts
    assert RUN in command("compare", "runs", "--csv", "--html", "côte à côte.html").stdout
    assert "Expérience n°1, finished" in Page("côte à côte.html").text


def test_an_experiment_is_described_and_checked():
    own = write("ma carte é.py", "class étroit:\n    def init_model(self, *, côté: int = 2): ...")
    assert "ma carte é.py" in command("list", "--map", own).stdout
    assert "côté" in command("show", "étroit", "--map", own).stdout
    assert "étroit" in json.dumps(
        json.loads(command("schema", "--map", own).stdout), ensure_ascii=False
    )
    assert OPTS in command("explain", OPTS).stdout
    assert (
        "3 passed"
        in command("verify", OPTS, "--only=resume", "--only=split", "--only=saved").stdout
    )
    assert json.loads(command("profile", OPTS, "--json").stdout)["steps"] == 2


def test_a_sweep_is_run_beside_a_run_of_the_same_opts_and_compared():
    command("run", OPTS)
    assert "thé vert" in command("sweep", OPTS, "--grid", "user.goût=thé vert,café noir").stdout
    settings = json.loads(command("compare", f"{RUN}-sweep", "--json").stdout)["settings"]
    assert [each["opts"] for each in settings] == [
        {"user.goût": x} for x in ("café noir", "thé vert")
    ]


def test_a_text_is_tokenized():
    save_model("mon modèle")
    text = write("un poème.TXT", "the cat")
    done = command("tokenize", text, "--tokenizer", "mon modèle", "--to", "jetons é")
    assert done.stdout.startswith("jetons é: ") and any(Path("jetons é").iterdir())


def test_a_terminal_that_lacks_a_character_gets_its_escape():
    environment = {"PYTHONIOENCODING": "ascii"}
    done = modmap("new", "model", "réseau", env=environment)
    assert done.returncode == 0 and r"Wrote r\xe9seau.py" in done.stdout, done.stderr
