"""The store of entries: the registered maps, the decorators', packages', then the built-in one."""

import functools
import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from trainer.assembly.built_in import BuiltIn, built_in_map
from trainer.assembly.plugins import plugin_maps

ModuleMap = ModuleType | Mapping[str, Any]

#: The registered maps, in the order in which they are searched.
MODULE_MAPS: list[ModuleMap] = []

#: The top-level code (a notebook cell) that last registered each name, by its namespace.
_registered_by: dict[tuple[str, str], tuple[CodeType, ModuleMap]] = {}

#: The file in which each registered mapping was named, by its id. Its presets are beside that.
_homes: dict[int, tuple[ModuleMap, str | None]] = {}


@dataclass(frozen=True)
class Entry:
    name: str
    value: Any
    map_label: str
    #: Known where the map says so; otherwise the opts' use of it decides.
    kind: str | None = None
    #: What its door recorded besides.
    extras: Mapping[str, Any] = field(default_factory=dict)
    #: The name and file of the module in which a decorator registered it.
    module: str = ""
    file: str | None = None

    def load(self) -> Any:
        return self.value.load() if isinstance(self.value, BuiltIn) else self.value


class KindedMap(Mapping[str, Any]):
    """A map that knows each entry's kind, so that two kinds can each have the same name."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.entries = {(entry.kind, entry.name): entry for entry in entries}

    def __getitem__(self, name: str) -> Any:
        return {entry.name: entry.value for entry in self.entries.values()}[name]

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(name for _, name in self.entries))

    def __len__(self) -> int:
        return len(list(iter(self)))

    __eq__, __hash__ = object.__eq__, object.__hash__


#: What the decorators of the global registry have registered.
DECORATED = KindedMap()


def registerModuleMap(module_map: ModuleMap) -> None:
    """Make the public names of a Python module, or the keys of a mapping, usable in opts."""
    if not isinstance(module_map, ModuleType | Mapping):
        raise TypeError(f"a module map is a Python module or a mapping, not {module_map!r}")
    if any(known is module_map for known in MODULE_MAPS):
        return
    caller = sys._getframe(1)
    namespace, code = caller.f_globals.get("__name__", ""), caller.f_code
    new = members(module_map)
    set_home(module_map, caller.f_globals.get("__file__"))

    def is_run_again(known: ModuleMap, name: str, old: Any) -> bool:
        earlier_code, earlier_map = _registered_by.get((namespace, name), (code, None))
        is_same_cell = earlier_map is known and earlier_code is not code
        return name in new and (is_same_cell or is_same_definition(old, new[name]))

    for position, known in enumerate(MODULE_MAPS):
        entries = members(known)
        stale = [name for name, old in entries.items() if is_run_again(known, name, old)]
        if stale:
            # The new entries keep the old ones' place in the order of search.
            kept = _without(known, stale)
            MODULE_MAPS[position : position + 1] = [module_map, kept] if kept else [module_map]
            for key, (earlier_code, earlier_map) in _registered_by.items():
                if earlier_map is known:
                    _registered_by[key] = (earlier_code, kept)
            break
    else:
        MODULE_MAPS.append(module_map)
    if code.co_name == "<module>":
        _registered_by.update({(namespace, name): (code, module_map) for name in new})


def _without(module_map: ModuleMap, names: Sequence[str]) -> ModuleMap:
    if isinstance(module_map, KindedMap):
        return KindedMap(each for each in module_map.entries.values() if each.name not in names)
    kept = {name: value for name, value in members(module_map).items() if name not in names}
    set_home(kept, _file_of(module_map))
    return kept


def set_home(module_map: ModuleMap, file: str | None) -> None:
    """A mapping has no file of its own to keep presets beside."""
    _homes[id(module_map)] = module_map, file


def getModule(name: str) -> Any:
    """The first map's entry of that name; None if no map has one."""
    entry = find_entry(name)
    return None if entry is None else entry.load()


def getClassFromModule(module_name: str, class_name: str) -> Any:
    """An attribute of a map's entry; None if no map has that module."""
    module = getModule(module_name)
    if module is None:
        return None
    return module[class_name] if isinstance(module, Mapping) else getattr(module, class_name)


def find_entry(
    name: str, local_maps: Sequence[ModuleMap] = (), kind: str | None = None
) -> Entry | None:
    """The first of that name that may be of `kind`, or else the first of any other kind."""
    other = None
    for entry in all_entries(local_maps):
        if entry.name == name:
            if kind is None or entry.kind in (None, kind):
                return entry
            other = other or entry
    return other


def all_entries(local_maps: Sequence[ModuleMap] = ()) -> Iterator[Entry]:
    """Every entry in the order of search, shadowed ones included."""
    maps = _maps(local_maps)
    decorated = {(entry.name, id(entry.value)) for entry in _kinded_entries(maps)}
    for module_map in maps:
        if isinstance(module_map, KindedMap):
            yield from list(module_map.entries.values())
            continue
        label = getattr(module_map, "__file__", None) or getattr(module_map, "__name__", "a dict")
        for name, value in members(module_map).items():
            # A decorator knows more of an object than the module that defines it does.
            is_known = (name, id(value)) in decorated or _is_modmaps_own(value)
            if not (is_known and inspect.ismodule(module_map)):
                yield Entry(name, value, label)
    for name, value in built_in_map().items():
        yield Entry(name, value, "built-in", value.kind.name)


def map_folders(local_maps: Sequence[ModuleMap] = ()) -> list[Path]:
    """Where the maps keep their presets, in the order of search."""
    files: list[str | None] = []
    for module_map in _maps(local_maps):
        files += [_file_of(module_map), *(each.file for each in _kinded_entries([module_map]))]
    return [Path(file).parent for file in dict.fromkeys(files) if file]


def _maps(local_maps: Sequence[ModuleMap]) -> list[ModuleMap]:
    plugins = plugin_maps()  # First, since importing one may register more.
    for module_map, file in plugins:
        set_home(module_map, file)
    maps = (*local_maps, *MODULE_MAPS, DECORATED, *(module_map for module_map, _ in plugins))
    # The global registry may be named as a map too.
    once = {id(each.entries if isinstance(each, KindedMap) else each): each for each in maps}
    return list(once.values())


def _kinded_entries(maps: Iterable[ModuleMap]) -> list[Entry]:
    return [
        entry for each in maps if isinstance(each, KindedMap) for entry in each.entries.values()
    ]


def _file_of(module_map: ModuleMap) -> str | None:
    if inspect.ismodule(module_map):
        return getattr(module_map, "__file__", None)
    return _homes.get(id(module_map), (None, None))[1]


def _is_modmaps_own(value: Any) -> bool:
    """What a map's file imported from `trainer`, such as the base class of its algorithms."""
    return not inspect.ismodule(value) and str(getattr(value, "__module__", "")).startswith(
        "trainer."
    )


def members(holder: Any) -> dict[str, Any]:
    """What a module, class, namespace or mapping offers by name."""
    if isinstance(holder, Mapping):
        return dict(holder)
    names = getattr(holder, "__all__", None) or dir(holder)
    return {name: getattr(holder, name) for name in names if not name.startswith("_")}


def is_same_definition(old: Any, new: Any) -> bool:
    if isinstance(old, functools.partial) and isinstance(new, functools.partial):
        is_same_function = old.func is new.func or is_same_definition(old.func, new.func)
        return is_same_function and repr((old.args, old.keywords)) == repr((new.args, new.keywords))
    if old is new or not (inspect.isclass(old) or inspect.isfunction(old)):
        return False
    is_same_name = all(
        getattr(old, key) == getattr(new, key, None) for key in ("__module__", "__qualname__")
    )
    if is_same_name and inspect.isfunction(old) and old.__name__ == "<lambda>":
        return not old.__closure__ and _body(old) == _body(new)
    return is_same_name


def _body(function: Any) -> tuple[Any, ...]:
    code = function.__code__
    return code.co_code, code.co_consts, code.co_names, repr(function.__defaults__)
