"""The opts as a tree in which every value remembers its source."""

import enum
import os
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainer.errors import OptsError
from trainer.opts.limits import LimitError, Tally

KeyPath = tuple[str | int, ...]

_SCALARS = (str, int, float)
_JSON_TYPES = {dict, list, *_SCALARS, bool, type(None)}


@dataclass(frozen=True)
class Source:
    """Where a value was written, and the folder that its relative paths start from."""

    label: str
    folder: Path = Path()
    #: Whether text and numbers are written alike there.
    is_command_line: bool = False

    @classmethod
    def command_line(cls) -> "Source":
        return cls("command line", Path.cwd(), is_command_line=True)

    def locate(self, path: str | Path) -> Path:
        return Path(os.path.abspath(self.folder / os.path.expanduser(path)))


DEFAULT = Source("default")


@dataclass(slots=True)
class Node:
    """A scalar, a list of nodes or a dict of nodes."""

    value: Any
    source: Source
    #: What was typed, on the command line or in YAML, for options that turn out to want text.
    text: str | None = None
    #: Inherited from before the component's preset was changed, so the new preset outranks it.
    predates_preset: bool = False
    #: Already interpolated: a `${` that is left in it is only text.
    is_literal: bool = False

    @classmethod
    def of(
        cls, value: Any, source: Source, path: KeyPath = (), tally: Tally | None = None
    ) -> "Node":
        """Copy plain data into a tree; what JSON can't hold is refused."""
        tally = tally or Tally()
        if type(value) not in _JSON_TYPES:
            value = _as_json_type(value, source, path)
        if passed := tally.add(value, path):
            raise LimitError(f"{where(path[:3], source)}: {passed}")
        if value is None or isinstance(value, _SCALARS):
            return cls(value, source)
        if isinstance(value, dict):
            pairs = ((str(key), item) for key, item in value.items())
            return cls({k: cls.of(item, source, (*path, k), tally) for k, item in pairs}, source)
        items = enumerate(value)
        return cls([cls.of(item, source, (*path, i), tally) for i, item in items], source)

    def measure(self, tally: Tally, path: KeyPath = (), source: Source | None = None) -> None:
        """Add this tree to `tally`, and raise if that passes a limit. `source` takes the blame."""
        if passed := tally.add(self.value, path):
            raise LimitError(f"{where(path[:3], source or self.source)}: {passed}")
        for key, child in self.children():
            child.measure(tally, (*path, key), source)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.value, dict)

    @property
    def is_none(self) -> bool:
        """Whether this is one of the two spellings of "no component"."""
        return self.value is None or self.value == ""

    def plain(self, as_text: bool = False) -> Any:
        if isinstance(self.value, dict):
            return {key: child.plain(as_text) for key, child in self.value.items()}
        if isinstance(self.value, list):
            return [child.plain(as_text) for child in self.value]
        return self.text if as_text and self.text is not None else self.value

    def children(self) -> list[tuple[Any, "Node"]]:
        if isinstance(self.value, dict):
            return list(self.value.items())
        return list(enumerate(self.value)) if isinstance(self.value, list) else []

    def leaves(
        self, path: KeyPath = (), keep_flat_lists: bool = False
    ) -> Iterator[tuple[KeyPath, "Node"]]:
        """Every scalar and empty container, with its path."""
        children = self.children()
        is_flat_list = not self.is_mapping and not any(child.children() for _, child in children)
        if not children or (keep_flat_lists and is_flat_list):
            yield path, self
            return
        for key, child in children:
            yield from child.leaves((*path, key), keep_flat_lists)

    def find(self, path: KeyPath) -> "Node | None":
        node = self
        for key in path:
            held = node.value
            keys = range(len(held)) if isinstance(held, list) else held if node.is_mapping else ()
            if key not in keys:
                return None
            node = held[key]
        return node


def _as_json_type(value: Any, source: Source, path: KeyPath) -> Any:
    """A scalar, a dict, or a sequence of items."""
    if isinstance(value, enum.Enum):
        return _as_json_type(value.value, source, path)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if type(value).__module__ == "numpy" and hasattr(value, "ndim"):
        return value if value.ndim else _as_json_type(value.item(), source, path)
    if isinstance(value, Mapping):
        return dict(value)
    if value is None or (isinstance(value, int | float | Sequence) and type(value) is not bytes):
        return value
    raise OptsError(
        f"{where(path, source)}: opts hold only what JSON can, not {reprlib.repr(value)}. "
        "Put the object in a module map (registerModuleMap) and give its name."
    )


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def where(path: KeyPath, source: Source) -> str:
    """How every message about an opts value begins."""
    return dotted(path) if source is DEFAULT else f"{dotted(path)} ({source.label})"
