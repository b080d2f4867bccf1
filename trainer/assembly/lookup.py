"""From a reference to the object that it names."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os.path import isdir, isfile
from pathlib import Path
from typing import Any

from trainer.assembly.importing import ImportScope
from trainer.assembly.kinds import KINDS, METHOD_PARAMETERS, Kind
from trainer.assembly.maps import (
    Entry,
    ModuleMap,
    all_entries,
    find_entry,
    map_folders,
    members,
    set_home,
)
from trainer.assembly.presets import find_presets, read_preset
from trainer.errors import OptsError, suggest
from trainer.opts.reference import Reference
from trainer.opts.tree import Node, Source


@dataclass(frozen=True)
class Found:
    reference: Reference
    value: Any
    #: The folder that had to be put on the import path to find it, if any.
    import_folder: Path | None = None
    #: The map's entry that the reference begins with.
    entry: Entry | None = None

    @property
    def extras(self) -> Mapping[str, Any]:
        return self.entry.extras if self.entry and self.reference.attribute is None else {}


class Finder:
    """Looks references up for one assembly, whose own maps come before the registered ones."""

    def __init__(self, imports: ImportScope | None = None) -> None:
        self.imports = imports or ImportScope()
        self.maps: list[ModuleMap] = []

    def add_map(self, text: str, source: Source) -> Found:
        found = self._import(Reference.parse(text, source), source)
        if not (inspect.ismodule(found.value) or isinstance(found.value, Mapping)):
            raise OptsError(f"a module map is a Python module or a mapping; {text!r} is neither")
        if found.reference.attribute is not None:
            holder = self._import(replace(found.reference, attribute=None), source).value
            set_home(found.value, getattr(holder, "__file__", None))
        self.maps.append(found.value)
        return found

    def find(self, text: str, source: Source, kind: Kind | None = None) -> Found:
        reference = Reference.parse(text, source)
        wanted = kind.name if kind else None
        entry = None if reference.is_file else find_entry(reference.target, self.maps, wanted)
        if entry is None:
            if not (reference.is_file or reference.attribute or "." in reference.target):
                raise OptsError(self._unknown(reference.target, kind))
            return self._import(reference, source)
        if kind is not None and entry.kind is not None and entry.kind != kind.name:
            raise OptsError(
                f"{entry.name!r} is {KINDS[entry.kind].with_article}, not {kind.with_article}. "
                f"Available: {', '.join(self._names(kind)) or 'none'}."
            )
        return Found(reference, _attribute(entry.load(), reference), entry=entry)

    def presets(self, found: Found) -> dict[str, Path]:
        folders = map_folders(self.maps)
        if file := defining_file(found.value):
            folders.append(file.parent)
        return find_presets(found.reference.short_name, folders)

    def preset(self, found: Found) -> Node:
        """The options of the preset that its reference names: a file's, or the component's own."""
        name, preset = found.reference.short_name, found.reference.preset or ""
        presets, value = self.presets(found), found.value
        candidates = _classes_of(value) if inspect.ismodule(value) else [value]
        readers = [each.read_preset for each in candidates if hasattr(each, "read_preset")]
        if readers and preset not in presets:
            return Node.of(readers[0](preset), Source(f"preset {name}/{preset}"))
        return read_preset(name, preset, presets)

    def _import(self, reference: Reference, source: Source) -> Found:
        if reference.is_file:
            module = self.imports.import_file(Path(reference.target))
            return Found(reference, _attribute(module, reference))
        top = source.folder.absolute() / reference.target.partition(".")[0]
        is_beside_opts = top.name.isidentifier() and (isdir(top) or isfile(f"{top}.py"))
        if is_beside_opts:
            self.imports.add_folder(top.parent)
        value = _attribute(self.imports.import_path(reference.target), reference)
        return Found(reference, value, top.parent if is_beside_opts else None)

    def _names(self, kind: Kind | None) -> list[str]:
        entries = all_entries(self.maps)
        return [entry.name for entry in entries if kind is None or kind in kinds_of(entry)]

    def _unknown(self, name: str, kind: Kind | None) -> str:
        unsorted = [e.name for e in all_entries(self.maps) if not kinds_of(e) and callable(e.value)]
        choices = [*self._names(kind), *unsorted]
        return f"no module map has {name!r}. {suggest(name, choices)}"


def kinds_of(entry: Entry) -> list[Kind]:
    """The kinds that an entry evidently is. A plain function could be any, and gives none."""
    value = entry.value
    if entry.kind is not None:
        return [KINDS[entry.kind]]
    if inspect.isclass(value) and "BaseTrainer" in (each.__name__ for each in value.__mro__):
        return [KINDS["trainer"]]
    offers = value.__contains__ if isinstance(value, Mapping) else lambda name: hasattr(value, name)
    kinds = [kind for kind in KINDS.values() if kind.required and all(map(offers, kind.required))]
    other = adapted_kind(value)
    if other is None and any(map(offers, METHOD_PARAMETERS)):
        other = KINDS["override"]
    is_listener = inspect.isclass(value) and any(name.startswith("on_") for name in dir(value))
    if other is None and is_listener:
        other = KINDS["callback"]
    return kinds or ([other] if other else [])


def adapted_kind(value: Any) -> Kind | None:
    """The kind that an ordinary PyTorch class stands in for."""
    if not inspect.isclass(value):
        return None
    ancestors = {ancestor.__name__ for ancestor in value.__mro__}
    for ancestor, kind in (
        ("AlgorithmHparams", "algorithm"),
        ("Algorithm", "algorithm"),
        ("LRScheduler", "schedule"),
        ("Metric", "meter"),
        ("_Loss", "loss"),
        ("Module", "model"),
        ("Optimizer", "optimizer"),
        ("Dataset", "input"),
    ):
        if ancestor in ancestors:
            return KINDS[kind]
    return None


def _classes_of(module: Any) -> list[type]:
    classes = filter(inspect.isclass, vars(module).values())
    return [cls for cls in classes if cls.__module__ == module.__name__]


def defining_file(value: Any) -> Path | None:
    try:
        file = Path(inspect.getfile(value))
    except (TypeError, OSError):
        return None
    return file if file.is_file() else None


def _attribute(holder: Any, reference: Reference) -> Any:
    if reference.attribute is None:
        return holder
    for name in reference.attribute.split("."):
        try:
            holder = holder[name] if isinstance(holder, Mapping) else getattr(holder, name)
        except (KeyError, AttributeError):
            offered = [key for key, value in members(holder).items() if not inspect.ismodule(value)]
            hint = suggest(name, offered)
            hint = hint.partition("Available")[0] if len(offered) > 20 else hint
            raise OptsError(f"{reference.target} has no {name!r}. {hint}".rstrip()) from None
    return holder
