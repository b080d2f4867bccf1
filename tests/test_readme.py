"""The README's example runs as written, and no page links to one that isn't there."""

import re
import shlex

import pytest

from tests.support import ROOT, modmap, write
from trainer import load_run

README = (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_example_trains_and_a_stage_can_be_swapped():
    write("exp.yaml", re.search(r"```yaml\n(.*?)```", README, re.DOTALL)[1])
    for command in re.findall(r"^modmap (.*)", README, re.MULTILINE):
        ended = modmap(*shlex.split(command, comments=True))
        assert ended.returncode == 0, ended.stderr
    assert load_run("runs/exp").result["metrics"]["test_accuracy"] > 0.9
    assert load_run("runs/sgd").opts["model"]["optimizer_py"]["name"] == "sgd"


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_to_pages(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
