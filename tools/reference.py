"""Writes docs/reference.md: what `modmap show` says of each built-in, as Markdown."""

import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from trainer.assembly.catalogue import catalogue
from trainer.assembly.describe import describe
from trainer.assembly.kinds import KINDS

ROOT = Path(__file__).resolve().parents[1]
OPENING = """\
# Component reference

Every built-in module, as `modmap show NAME` describes it. [opts.md](opts.md#references) says how to
name one. `tools/reference` writes this page from the signatures and docstrings, so edit those."""
#: A longer value, such as a list of downloads, is left to `modmap show`.
LONGEST_VALUE = 60


def page() -> str:
    built_in = [each for each in catalogue() if each.map_label == "built-in" and each.kind in KINDS]
    index, sections = [], []
    for kind, listings in itertools.groupby(built_in, lambda each: each.kind):
        names = [each.name for each in listings]
        title = KINDS[kind].folder.replace("_", " ").capitalize()
        index.append((title, ", ".join(f"[{name}](#{name})" for name in names)))
        sections += [f"## {title}", *(section(kind, name) for name in names)]
    return "\n\n".join([OPENING, table(("Kind", "Modules"), index), *sections]) + "\n"


def section(kind: str, name: str) -> str:
    (description,) = (each for each in describe(name) if each.kind == kind)
    parts = [f"### {name}", description.docstring]
    if description.options:
        rows = [[f"`{cell}`" if cell else "" for cell in row] for row in description.options]
        parts.append(table(("Option", "Type", "Default"), rows))
    if description.presets:
        rows = [preset_row(kind, name, *preset) for preset in description.presets.items()]
        parts.append(table(("Preset", "Sets", "Source"), rows))
    return "\n\n".join(parts)


def preset_row(kind: str, name: str, preset: str, options: str) -> list[str]:
    values = {key: json.dumps(value) for key, value in json.loads(options).items()}
    shown = [f"`{k}: {v}`" if len(v) <= LONGEST_VALUE else f"`{k}`" for k, v in values.items()]
    file = ROOT / "module_maps" / KINDS[kind].folder / "presets" / name / f"{preset}.yaml"
    lines = file.read_text(encoding="utf-8").splitlines()
    comment = " ".join(line.removeprefix("# ") for line in lines if line.startswith("# "))
    return [f"`{name}/{preset}`", ", ".join(shown), comment]


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    return "\n".join([line(headings), "|---" * len(headings) + "|", *map(line, rows)])


if __name__ == "__main__":
    (ROOT / "docs/reference.md").write_text(page(), encoding="utf-8")
