"""The opts as a tree in which every value remembers its source."""

import enum
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainer.errors import OptsError

KeyPath = tuple[str | int, ...]

MAX_DEPTH = 32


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


@dataclass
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
    def of(cls, value: Any, source: Source, path: KeyPath = ()) -> "Node":
        """Copy plain data into a tree; what JSON can't hold is refused."""
        if len(path) > MAX_DEPTH:
            raise OptsError(f"{where(path[:3], source)}: is nested more than {MAX_DEPTH} deep")
        if isinstance(value, Mapping):
            items = {str(key): cls.of(item, source, (*path, key)) for key, item in value.items()}
            return cls(items, source)
        if isinstance(value, Sequence) and not isinstance(value, str | bytes):
            return cls([cls.of(item, source, (*path, i)) for i, item in enumerate(value)], source)
        if isinstance(value, enum.Enum):
            return cls.of(value.value, source, path)
        if isinstance(value, os.PathLike):
            return cls(os.fspath(value), source)
        if type(value).__module__ == "numpy" and hasattr(value, "tolist"):
            return cls.of(value.tolist(), source, path)
        if value is None or isinstance(value, str | int | float):
            return cls(value, source)
        raise OptsError(
            f"{where(path, source)}: opts hold only what JSON can, not {value!r}. "
            "Put the object in a module map (registerModuleMap) and give its name."
        )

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
            child = dict(node.children()).get(key)
            if child is None:
                return None
            node = child
        return node


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def where(path: KeyPath, source: Source) -> str:
    """How every message about an opts value begins."""
    return dotted(path) if source is DEFAULT else f"{dotted(path)} ({source.label})"
