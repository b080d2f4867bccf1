"""Reads a page, and calls the commands in this process."""

from html.parser import HTMLParser
from pathlib import Path

from click.testing import CliRunner

from trainer.cli.main import main

MARKUP = "</pre></title><blink x='\"'><img src=/planted>{{7*7}}&amp;é"
ODD_VALUES = f"""
    def fun_per_iter_aftRunNet(self, epoch, epoch_iter):
        self.log(**{{{MARKUP!r}: 1.0}}, lost=float("nan"), word="a", row=[1, 2], zero=0)
"""


class Page(HTMLParser):
    def __init__(self, file="run/report.html"):
        super().__init__()
        self.tags, self.texts = [], []
        self.source = Path(file).read_text(encoding="utf-8")
        self.feed(self.source)
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def having(self, tag, attribute):
        return [own[attribute] for name, own in self.tags if name == tag and attribute in own]

    def of_class(self, name):
        return [own for _, own in self.tags if own.get("class") == name]


def command(*arguments, status=0):
    outcome = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome


class FailAt:
    def __init__(self, step, message="out of luck"):
        self.step, self.message = step, message

    def on_step(self, trainer):
        if trainer.step == self.step:
            raise RuntimeError(self.message)
