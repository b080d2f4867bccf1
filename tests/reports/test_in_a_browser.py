"""Both pages in headless Chromium, narrow and wide, from a server that notes each request."""

import contextlib
import html
import json
import os
import re
import shutil
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.module_maps.experiments import TINY_GPT, assemble, train
from tests.reports.kit import MARKUP, ODD_VALUES, FailAt, Page, command
from tests.support import write

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --dump-dom"
)
PROBE = """
    <script>
    function inspect(frame) {
      const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
      all("details").forEach(each => each.open = true);
      const sticksOut = each => {
        const own = each.getBoundingClientRect();
        const card = each.closest(".card").getBoundingClientRect();
        return own.width && (own.left < card.left || own.right > card.right
                             || own.top < card.top || own.bottom > card.bottom);
      };
      return {
        page: frame.getAttribute("src"),
        overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
        outside: all(".card:not(.scroll) *").filter(sticksOut).map(each => each.outerHTML),
        live: all("blink, script, link, a, iframe, [src]:not([src^='data:'])").length,
        broken: all("img").filter(each => !each.naturalWidth).length,
        widest: Math.max(...all("path").map(each => each.getBoundingClientRect().width)),
        text: page.body.textContent,
      };
    }
    onload = () => document.body.textContent =
      JSON.stringify([...document.querySelectorAll("iframe")].map(inspect));
    </script>
"""
PICTURES = f"""
    import torch
    def get_input_dataset(self, split):
        return torch.utils.data.TensorDataset(torch.rand(60, 3, 8, 8), torch.arange(60) % 20)
    def get_model_input_fun(self, dataset):
        classes = [{MARKUP!r} + "w" * 9 * n for n in range(20)]
        return {{"input_shape": [3, 8, 8], "num_classes": 20, "classes": classes}}
"""


def make_pages():
    odd = f"override={write('odd.py', ODD_VALUES)}", f"user.note={MARKUP}", f"user.{'w' * 200}=1"
    train(*odd, "output.folder=s/pictures", input=write("own.py", PICTURES), output="report")
    regression = {"input": {"name": "synthetic", "task": "regression"}, "forward": "tabular"}
    train(*odd, "output.folder=s/regression", **regression, output="report")
    text = {"name": "text", "path": write("text.txt", MARKUP * 9), "context": 4}
    writer = {"name": "text_sample", "prompt": MARKUP, "length": 3}
    stages = {"input": text, "model": TINY_GPT, "forward": "language_model", "output": writer}
    train("output.folder=s/text", **stages)
    with pytest.raises(RuntimeError):
        assemble("output.folder=s/<blink>", steps=4).run(watchers=[FailAt(3, MARKUP)])
    command("report", "s/<blink>", "--to", "failed.html")
    command("compare", "s", "--html", "all.html")
    reports = [f"s/{name}/report.html" for name in ("pictures", "regression", "text")]
    return [*reports, "failed.html", "all.html"]


@pytest.fixture(scope="module")
def made_once(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("pages")):
        return folder, make_pages()


@pytest.fixture
def pages(made_once, monkeypatch):
    monkeypatch.chdir(made_once[0])
    return made_once[1]


def test_users_text_stays_text(pages):
    for page in map(Page, pages):
        assert MARKUP in page.text
        assert not {tag for tag, _ in page.tags} & {"blink", "script", "link", "a"}


@pytest.mark.skipif(CHROMIUM is None, reason="needs chromium")
def test_the_pages_fit_ask_for_nothing_and_run_nothing(pages, tmp_path):
    requests = set()
    frames = (f"<iframe src={page} width={w}></iframe>" for page in pages for w in (340, 1200))
    write("probe.html", f"<!doctype html><link rel=icon href=data:,>{PROBE}{''.join(frames)}")

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requests.add(self.path[1:])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = [*FLAGS.split(), f"--user-data-dir={tmp_path / 'profile'}"]
        flags += ["--no-sandbox"] * (os.geteuid() == 0)
        address = f"http://127.0.0.1:{server.server_port}/probe.html"
        try:
            done = subprocess.run([CHROMIUM, *flags, address], capture_output=True, timeout=120)
        finally:
            server.shutdown()
    assert done.returncode == 0, done.stderr
    seen = json.loads(html.unescape(re.search("<body>(.*)</body>", done.stdout.decode(), re.S)[1]))
    assert requests == {"probe.html", *pages} and len(seen) == 2 * len(pages)
    for each in seen:
        assert MARKUP in each.pop("text") and each.pop("widest") > 50, each
        assert each == {"page": each["page"], "overflow": 0, "outside": [], "live": 0, "broken": 0}
