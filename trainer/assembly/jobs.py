"""Carries an experiment to the ranks, which assemble it again from its opts.

Nothing of the user's travels by value: each module, class and function is imported again.
"""

import ast
import importlib
import inspect
import io
import pickle
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trainer.assembly.built_in import BuiltIn
from trainer.assembly.importing import ImportScope
from trainer.assembly.maps import MODULE_MAPS, Entry, KindedMap, find_entry, map_folders, members
from trainer.assembly.plugins import plugin_maps
from trainer.assembly.resolve import Resolution
from trainer.base import BaseTrainer
from trainer.errors import OptsError
from trainer.opts.interpolate import escape
from trainer.opts.settings import TRAINER_KEY
from trainer.stages import Stages


def pack_job(
    resolution: Resolution,
    trainer: Any,
    run_arguments: dict[str, Any],
    pack: Callable[[Any, str], bytes] | None = None,
) -> bytes:
    """Pickles of: the import path; the class or base; the maps' entries; the opts and arguments."""
    pack = pack or by_import
    opts, trainer_class = escape(resolution.tree.plain()), type(trainer)
    is_assembled = "_is_grafted" in vars(trainer_class)
    if is_assembled and trainer_class.__base__ is not resolution.base:
        raise OptsError("with several ranks, name the override in the opts that are assembled")
    if is_assembled:
        _refuse_patches(resolution, trainer_class)
    is_named = opts[TRAINER_KEY] != "base"
    start = (None if is_named else resolution.base) if is_assembled else trainer_class
    entries = [
        pack(entry, f"the module {entry.name!r}")
        for entry in (found.entry for found in resolution.found)
        if entry and not _is_found_by_ranks(entry, resolution)
    ]
    # The maps themselves stay behind, so an empty entry tells of each one's presets.
    entries += [
        pickle.dumps(Entry(str(folder), None, "", file=str(folder / "presets")))
        for folder in map_folders()
    ]
    return pickle.dumps(
        {
            "path": [entry or str(Path.cwd()) for entry in sys.path],
            "argv": sys.argv,
            "class": pack(start, f"the class {trainer_class.__name__}"),
            "is_assembled": is_assembled,
            "entries": entries,
            "opts": opts,
            "attributes": _own_attributes(trainer),
            "arguments": by_import(run_arguments, "a watcher"),
        }
    )


def unpack_trainer(job: dict[str, Any]) -> Any:
    from trainer.assembly.graft import constructTrainerClass  # It imports this module.

    cls = pickle.loads(job["class"]) or BaseTrainer
    MODULE_MAPS.insert(0, KindedMap([pickle.loads(entry) for entry in job["entries"]]))
    if job["is_assembled"]:
        cls = constructTrainerClass(cls, job["opts"])
    return _with_attributes(cls(), job["attributes"])


def _with_attributes(trainer: Any, attributes: dict[str, Any]) -> Any:
    for name, packed in attributes.items():
        if isinstance(packed, bytes):
            setattr(trainer, name, pickle.loads(packed))
        elif name not in vars(trainer):
            raise packed
    return trainer


def _is_found_by_ranks(entry: Entry, resolution: Resolution) -> bool:
    """Whether it is a built-in, a package's, or comes from a file that the opts name."""
    return (
        isinstance(entry.value, BuiltIn)
        or entry != find_entry(entry.name, (), entry.kind)
        or entry in resolution.finder.imports.decorated
        or any(members(each).get(entry.name) is entry.value for each, _ in plugin_maps())
    )


def _own_attributes(trainer: Any) -> dict[str, bytes | OptsError]:
    """What the user set on it. One that can't travel is refused unless __init__ sets it."""
    own = {
        k: v for k, v in vars(trainer).items() if k[0] != "_" and k not in Stages.__annotations__
    }
    packed: dict[str, bytes | OptsError] = {}
    for name, value in {**own, "state": trainer.state}.items():
        try:
            packed[name] = by_import(value, f"the trainer's attribute {name!r}")
        except OptsError as refusal:
            packed[name] = refusal
    return packed


def _refuse_patches(resolution: Resolution, trainer_class: type) -> None:
    """The ranks would assemble the class without them, and silently train something else."""
    slots = resolution.stages.values()
    grafted = {"replaced", *(name for slot in slots for name in slot.blueprint.parts)}
    targets = [inspect.unwrap(p.target) for slot in slots for p in slot.blueprint.parts.values()]
    for name, value in vars(trainer_class).items():
        is_own = name in grafted and (name == "replaced" or inspect.unwrap(value) in targets)
        if callable(value) and not name.startswith("_") and not is_own:
            raise OptsError(
                f"{name} was set on the class after it was assembled, and the ranks assemble it "
                "again from the opts. Put it in the file named by model.additional_override_py."
            )


def by_import(value: Any, label: str) -> bytes:
    content = io.BytesIO()
    try:
        _ByImport(content).dump(value)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise OptsError(
            f"each rank is a new process, and can't import {label} again: {error}. "
            "Define it at the top level of a .py file, and name that in the opts."
        ) from None
    return content.getvalue()


class _ByImport(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            return _import_again, (value.__name__, _file_of(value, value.__name__), "")
        if not (inspect.isclass(value) or inspect.isfunction(value)):
            return NotImplemented
        name = value.__qualname__
        if "<" in name:
            raise pickle.PicklingError(f"{name} is a lambda or is defined inside a function")
        module = sys.modules.get(value.__module__)
        if module is None and inspect.isfunction(value):
            return _import_again, (value.__module__, value.__code__.co_filename, name)
        if module is None or not value.__module__.startswith(("__main__", "_modmap_")):
            return NotImplemented
        return _import_again, (value.__module__, _file_of(module, name), name)


def _file_of(module: types.ModuleType, name: str) -> str:
    file = getattr(module, "__file__", None)
    if not (file and Path(file).is_file()):
        raise pickle.PicklingError(f"{name} was made in a notebook, at a prompt or by code")
    if module.__name__ == "__main__":
        top = ast.parse(Path(file).read_bytes()).body
        guards = [s for s in top if isinstance(s, ast.If) and "__main__" in ast.unparse(s.test)]
        if not guards:
            raise pickle.PicklingError(
                f'{name} is in a script that has no `if __name__ == "__main__":` around its work'
            )
        inside = (getattr(node, "name", None) for guard in guards for node in ast.walk(guard))
        if name.partition(".")[0] in inside:
            raise pickle.PicklingError(f'{name} is defined under `if __name__ == "__main__":`')
    return file


def _import_again(module_name: str, file: str, qualified_name: str) -> Any:
    found: Any = None
    if not module_name.startswith(("__main__", "_modmap_")):
        try:
            found = importlib.import_module(module_name)
        except ModuleNotFoundError:
            found = None  # It was loaded from its file, under a name of the user's choosing.
    if getattr(found, "__file__", None) != file:
        found = ImportScope.active().import_file(Path(file).absolute())
    for name in filter(None, qualified_name.split(".")):
        found = getattr(found, name)
    return found
