"""The plain values that stages hold outside a checkpoint: in closures, globals and attributes."""

import copy
import inspect
import pickle
import random
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainer.assembly.checksums import is_users
from trainer.base import BaseTrainer
from trainer.engine.stateful import held_by, is_stateful
from trainer.store.attributes import stages_attributes

_DEEPEST, _LARGEST = 4, 1 << 16
_TORCHS_OWN = {*vars(torch.nn.Module()), "state", "param_groups", "defaults"}


def users_modules(trainer: BaseTrainer) -> list[ModuleType]:
    """Those that define its stages and components, and the files that they import."""
    experiment = trainer._experiment
    values = [each for cls in type(trainer).__mro__ for each in vars(cls).values()]
    values += [each.target for listed in experiment.components.values() for each in listed]
    homes = {
        each.__module__ for each in values if inspect.isfunction(each) or inspect.isclass(each)
    }
    stems = {Path(file).stem for file in experiment.source_checksums}
    endings = tuple(f".{stem}" for stem in stems)
    names = homes | stems | {name for name in list(sys.modules) if name.endswith(endings)}
    found = []
    for name in sorted(names & sys.modules.keys()):
        file = getattr(module := sys.modules[name], "__file__", None)
        is_named = name in homes or file in experiment.source_checksums
        if file and is_named and is_users(Path(file), module):
            found.append(module)
    return found


def held_values(trainer: BaseTrainer, modules: list[ModuleType], datasets: Any) -> dict[str, str]:
    """Each value in short, by "<stage> <name>". The stage is ? where it can't be told."""
    own = stages_attributes(trainer)
    roots: dict[str, Any] = {f"? self.{name}": value for name, value in own.items()}
    roots |= {f"? self.state[{key!r}]": value for key, value in trainer.state.items()}
    roots |= {f"input {split}_dataset": dataset for split, dataset in datasets.items()}
    for module in modules:
        file = Path(module.__file__ or "").name
        roots |= {f"? {file}:{name}": value for name, value in _globals(module).items()}
    if "_update" in vars(trainer):
        roots |= {"update update": trainer._update, "forward forward": trainer._train_forward}
        roots |= {f"input {k}_collate": v.builder.collate for k, v in trainer._feeds.items()}
        roots |= {f"algorithm {name}": each for name, each in trainer._algorithms.items()}
        roots |= {f"callback {type(each).__name__}": each for each in trainer._callbacks}
        optimizers = trainer._saving.keeper.optimizers().values()
        roots |= {f"optimizer {type(each).__name__}": _public(each) for each in optimizers}
    if "model" in vars(trainer):
        for name, part in trainer.model.named_modules(prefix="model"):
            roots[f"model {name}"] = {**_public(part), **part._buffers}
    return {k: v for name, root in roots.items() for k, v in _values(name, root, 0)}


def _public(holder: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(holder).items() if name not in _TORCHS_OWN}


def _globals(module: ModuleType) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(module).items()
        if not name.startswith("__") and not inspect.ismodule(value)
        if getattr(value, "__module__", module.__name__) == module.__name__ or not callable(value)
    }


def _values(name: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    if (text := _in_short(value)) is not None:
        yield name, text
    elif isinstance(value, BaseTrainer | torch.nn.Module) or (depth and is_stateful(value)):
        return
    elif depth < _DEEPEST:
        if isinstance(value, list | dict | set):
            yield name, f"{len(value)} items"
        inner = vars(value).items() if isinstance(value, type) else held_by(value, depth)
        for key, item in inner:
            if not str(key).startswith("__"):
                yield from _values(f"{name}.{key}", item, depth + 1)


def _in_short(value: Any) -> str | None:
    if value is None or isinstance(value, int | float | np.number):
        return str(value)
    if type(value).__name__ == "count":
        return repr(value)
    if isinstance(value, torch.Generator):
        value = value.get_state()
    elif isinstance(value, np.random.Generator):
        value = str(value.bit_generator.state)
    elif isinstance(value, random.Random | np.random.RandomState):
        value = str(value.getstate() if isinstance(value, random.Random) else value.get_state())
    if type(value) is Tensor or isinstance(value, np.ndarray):
        if np.prod(value.shape) > _LARGEST:
            return f"shape {tuple(value.shape)}"
        numbers = (value.to_dense() if isinstance(value, Tensor) else value).tolist()
        value = str(numbers) if np.prod(value.shape) < 4 else _checksum(pickle.dumps(numbers))
    if not isinstance(value, str):
        return None
    return value if len(value) < 24 else _checksum(value.encode(errors="replace"))


def _checksum(data: bytes) -> str:
    return f"#{zlib.crc32(data):08x}"


class Globals:
    """Puts back the plain globals of the caller's own modules, which can't be imported anew."""

    def __init__(self, modules: list[ModuleType]) -> None:
        self._saved = [
            (module, name, value, copy.deepcopy(value))
            for module in modules
            for name, value in _globals(module).items()
            if _is_plain(value)
        ]

    def restore(self) -> None:
        for module, name, original, saved in self._saved:
            if isinstance(original, list | dict | set):  # In place: others may hold it too.
                original.clear()
                refill: Any = original.extend if isinstance(original, list) else original.update
                refill(copy.deepcopy(saved))
            is_container = isinstance(original, list | dict | set)
            setattr(module, name, original if is_container else copy.deepcopy(saved))


def _is_plain(value: Any) -> bool:
    if type(value) in (list, set, dict):
        items = value.values() if isinstance(value, dict) else value
        return len(value) <= _LARGEST and all(map(_is_plain, items))
    generators = torch.Generator, np.random.Generator, np.random.RandomState, random.Random
    return value is None or type(value) in (bool, int, float, str, *generators)
