"""What the pages link to and name is there, and the reference is that of the code."""

import importlib.util
import itertools
import re
import runpy
from pathlib import Path

import pytest

from tests.docs.elsewhere import all_extras
from tests.docs.pages import PAGES, inline, text_of, tokens
from tests.support import ROOT
from trainer.cli.main import main


def anchors(file):
    """As GitHub makes them."""
    pairs = itertools.pairwise(tokens(file))
    headings = [text.content for token, text in pairs if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    links = {span.attrs["href"] for span in inline(page, "link_open")}
    links |= {span.attrs["src"] for span in inline(page, "image")}
    wanted = {}
    for link in links:
        name, _, anchor = link.partition("#")
        if not name.startswith("https://"):
            wanted.setdefault(PAGES[page].parent / (name or PAGES[page].name), set()).add(anchor)
    for file, headings in wanted.items():
        assert file.exists()
        assert headings == {""} or headings - {""} - anchors(file) == set(), file


@pytest.mark.parametrize("page", PAGES)
def test_commands_flags_and_files_in_the_text_exist(page):
    for span in inline(page, "code_inline"):
        if command := re.match(r"modmap ([a-z]+)", span.content):
            flags = {flag for each in main.commands[command[1]].params for flag in each.opts}
            assert set(re.findall(r"--[\w-]+", span.content)) <= flags, span.content
        for path in re.findall(r"\b(?:tools|tests|trainer|module_maps)/[\w/.]+", span.content):
            assert (ROOT / path).exists()


def test_the_readme_links_to_every_page():
    assert [page for page in PAGES if f"docs/{page}.md" not in text_of("README")] == ["README"]


def test_each_extra_is_described():
    described = {span.content for span in inline("install", "code_inline")}
    assert all_extras() - described == {"dev", "bench"}


def test_the_reference_is_up_to_date():
    generated = runpy.run_path(str(ROOT / "tools/reference.py"))["page"]()
    assert text_of("reference").splitlines() == generated.splitlines(), "run tools/reference"


def test_the_peers_names_are_theirs():
    """Each word of code in their columns is in the source of the library that the column names."""
    sources = {}
    for library, files in {"lightning": "pytorch/**/*.py", "transformers": "train*.py"}.items():
        spec = importlib.util.find_spec(library) or pytest.skip(f"needs {library}: the extra bench")
        text = "".join(file.read_text("utf-8") for file in Path(spec.origin).parent.glob(files))
        sources[library] = set(re.findall(r"\w+", text))
    tables = text_of("coming_from").partition("## Differences")[0]
    for row in re.findall(r"^\|([^|]*)\|([^|]*)\|", tables, re.MULTILINE):
        for cell, words in zip(row, sources.values(), strict=True):
            assert set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", cell)))) <= words, cell
