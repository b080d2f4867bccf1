"""The pages of the manual, as a Markdown parser sees them."""

from markdown_it import MarkdownIt

from tests.support import ROOT

PAGES = {page.stem: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def tokens(file):
    return MarkdownIt().enable("table").parse(file.read_text(encoding="utf-8"))


def blocks(page):
    """Fenced or indented, and inside lists too."""
    return [token for token in tokens(PAGES[page]) if token.type in ("fence", "code_block")]


def inline(page, kind):
    spans = (span for token in tokens(PAGES[page]) for span in token.children or ())
    return [span for span in spans if span.type == kind]
