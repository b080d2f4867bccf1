"""What `modmap list` shows. It imports no built-in, so it answers without waiting for torch."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType

from trainer.assembly.built_in import BuiltIn
from trainer.assembly.kinds import KINDS
from trainer.assembly.lookup import Finder, kinds_of
from trainer.assembly.maps import all_entries
from trainer.errors import OptsError, suggest
from trainer.opts.files import display_name
from trainer.opts.recipes import shipped_recipes
from trainer.opts.tree import Source

#: The kind shown for a function, which could stand for several.
ANY_KIND = "function"


@dataclass(frozen=True)
class Listing:
    kind: str
    name: str
    summary: str
    map_label: str = "built-in"
    shadowed_by: str | None = None


def finder_with(map_references: Sequence[str]) -> Finder:
    finder = Finder()
    for reference in map_references:
        finder.add_map(reference, Source.command_line())
    return finder


def kind_named(text: str, kinds: Sequence[str]) -> str:
    """One of `kinds`, by its own name, its folder's or its noun."""
    spellings = {name: name for name in kinds} | {"recipes": "recipe"}
    for known in KINDS.values():
        singular = known.with_article.partition(" ")[2].replace(" ", "_")
        spellings |= {known.folder: known.name, singular: known.name}
    if spellings.get(text) not in kinds:
        raise OptsError(f"there is no kind {text!r}. {suggest(text, kinds, 'Kinds')}")
    return spellings[text]


def catalogue(kind: str | None = None, map_references: Sequence[str] = ()) -> list[Listing]:
    order = [*KINDS, ANY_KIND, "recipe"]
    kind = None if kind is None else kind_named(kind, order)
    listings = [*_entries(finder_with(map_references)), *_recipes()]
    wanted = [item for item in listings if kind is None or item.kind == kind]
    return sorted(wanted, key=lambda item: (order.index(item.kind), item.name))


def _entries(finder: Finder) -> Iterator[Listing]:
    earlier: dict[str, list[tuple[str | None, str]]] = {}
    for entry in all_entries(finder.maps):
        value, label = entry.value, display_name(Path(entry.map_label))
        kinds = [kind.name for kind in kinds_of(entry)]
        docstring = value.docstring() if isinstance(value, BuiltIn) else value.__doc__ or ""
        if not kinds and inspect.isfunction(value) and not _is_pythons(value):
            kinds = [ANY_KIND]
        for kind in kinds:
            summary = "" if isinstance(value, dict) else docstring.strip().partition("\n")[0]
            # An entry whose map gave it a kind hides no other kind.
            hiding = (by for its, by in earlier.get(entry.name, ()) if its in (None, kind))
            yield Listing(kind, entry.name, summary, label, next(hiding, None))
        earlier.setdefault(entry.name, []).append((entry.kind, label))


def _is_pythons(function: FunctionType) -> bool:
    """Such as `dataclass`, which a map's file imports for its own use."""
    return str(function.__module__).partition(".")[0] in sys.stdlib_module_names


def _recipes() -> Iterator[Listing]:
    for name, file in shipped_recipes().items():
        first_line = file.read_text(encoding="utf-8").partition("\n")[0]
        yield Listing("recipe", name, first_line.removeprefix("# "))
