import base64
import json
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from tests.module_maps.experiments import TINY_GPT, assemble, logged, refusal
from tests.support import write

MARKUP = "</pre><script src=x>{{7*7}}&amp;$\\frac$é"


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(Path(folder, "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def charts(self):
        images = [attributes for tag, attributes in self.tags if tag == "img"]
        return {
            image["alt"].removesuffix(" by step"): ElementTree.fromstring(
                base64.b64decode(image["src"].removeprefix("data:image/svg+xml;base64,"))
            )
            for image in images
        }


def writer(text, **options):
    Path("text.txt").write_text(text, encoding="utf-8")
    return {
        "input": {"name": "text", "path": "text.txt", "context": 4, "stride": 1},
        "model": TINY_GPT,
        "forward": "language_model",
        "output": {"name": "text_sample", **options},
    }


def test_summary_gives_the_last_value_of_each_metric_and_no_report():
    result = assemble(steps=3).run()
    names = "train_loss", "lr", "test_loss", "test_accuracy"
    assert result == {"step": 3, "metrics": {name: logged(name)[-1] for name in names}}
    assert not Path("run/report.html").exists()


def test_the_report_holds_curves_results_and_opts_and_needs_nothing_else():
    result = assemble("input.val=true", output="report", steps=4).run()
    page = Page("run")
    assert result["report"] == "report.html"
    assert not {tag for tag, _ in page.tags} & {"script", "link", "a", "iframe", "object"}
    assert not any("url(" in text or "@import" in text for text in page.texts)
    charts = page.charts()
    assert set(charts) == {"loss", "lr", "accuracy"}
    assert {"train", "val", "test", "step"} <= set(charts["loss"].itertext())
    assert f"{result['metrics']['test_loss']:.4g}" in page.texts
    assert torch.__version__ in "".join(page.texts)
    shown = next(text for text in page.texts if text.startswith("{"))
    assert json.loads(shown) == json.loads(Path("run/opts.json").read_text())


def test_users_text_stays_text_and_odd_values_are_survived():
    source = f"""
        def fun_per_iter_aftRunNet(self, epoch, epoch_iter):
            self.log(**{{{MARKUP!r}: 1.0}}, lost=float("nan"), word="a", row=[1, 2])
    """
    trainer = assemble(
        f"override={write('odd.py', source)}",
        "output.folder=<i>run",
        "user.note=<blink>",
        **writer(MARKUP * 9, prompt=MARKUP, length=3),
    )
    sample, page = trainer.run()["sample"], Page("<i>run")
    assert not {tag for tag, _ in page.tags} & {"script", "i", "blink"}
    assert sample.startswith(MARKUP) and sample in page.texts
    assert "<i>run" in page.texts and MARKUP in page.texts and MARKUP in page.charts()


def test_a_sample_goes_on_from_the_prompt_beyond_the_context():
    stages = writer("abcde" * 20, prompt="deabcd", length=9, temperature=0)
    result = assemble(**stages, optimizer={"name": "adam", "lr": 0.05}, steps=25).run()
    assert result["sample"] == "deabcd" + "eabcdeabc"


def test_a_sample_is_seeded_and_keeps_to_the_texts_characters():
    stages, padded = writer("abc" * 20, length=40), "model.vocab_size=64"
    first, second = (assemble(padded, f"output.folder={n}", **stages).run()["sample"] for n in "xy")
    assert first == second and len(first) == 40 and set(first) == set("abc")


@pytest.mark.parametrize("is_text", [True, False])
def test_a_sample_that_cant_be_made_is_refused_before_training(is_text):
    stages = writer("abc" * 20, prompt="abZ") if is_text else {"output": "text_sample"}
    assert ("hasn't: 'Z'" if is_text else "input with a vocabulary") in refusal(**stages)
