"""`@registry.model("name")`, `registry.get_model("name")` and `registry.list_models()`."""

import functools
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from trainer.assembly.built_in import BuiltIn
from trainer.assembly.kinds import KINDS
from trainer.assembly.lookup import kinds_of
from trainer.assembly.maps import (
    DECORATED,
    MODULE_MAPS,
    Entry,
    KindedMap,
    all_entries,
    is_same_definition,
)
from trainer.errors import OptsError, suggest

T = TypeVar("T")

#: The kind of component behind each door.
DOORS = {
    "optimizer": "optimizer",
    "scheduler": "schedule",
    "dataset": "input",
    "model": "model",
    "data_collator": "collator",
    "loss_function": "loss",
    "metric": "meter",
    "callback": "callback",
    "algorithm": "algorithm",
    "trainer_module": "trainer",
}


def get_object(
    mapping: Mapping[str, T], name: str, kind: str, list_fn: Callable[[], Iterable[str]]
) -> T:
    """`mapping[name]`, or a ValueError with the kind, the nearest name and those available."""
    if name not in mapping:
        raise OptsError(f"unknown {kind} {name!r}. {suggest(str(name), list_fn())}")
    return mapping[name]


def _door(door: str) -> tuple[Callable[..., Any], Callable[..., Any], Callable[..., list[str]]]:
    def register(self: "ComponentRegistry", name: str) -> Callable[[T], T]:
        """A decorator that registers an object under `name`, and returns it unchanged."""
        return self.registering(door, name)

    def get(self: "ComponentRegistry", name: str) -> Any:
        """The object of that name."""
        return plain_object(self.entry(door, name))

    def names(self: "ComponentRegistry") -> list[str]:
        """The names of this kind."""
        return list(self.entries_of(door))

    return register, get, names


class ComponentRegistry(KindedMap):
    """A module map that is filled by decorators. Pass a new one to `registerModuleMap`."""

    optimizer, get_optimizer, list_optimizers = _door("optimizer")
    scheduler, get_scheduler, list_schedulers = _door("scheduler")
    dataset, get_dataset, list_datasets = _door("dataset")
    model, get_model, list_models = _door("model")
    data_collator, get_data_collator, list_data_collators = _door("data_collator")
    loss_function, get_loss_function, list_loss_functions = _door("loss_function")
    metric, get_metric, list_metrics = _door("metric")
    callback, get_callback, list_callbacks = _door("callback")
    algorithm, get_algorithm, list_algorithms = _door("algorithm")

    def trainer_module(
        self,
        name: str,
        args_cls: type | None = None,
        required_kwargs: Mapping[str, Any] | None = None,
    ) -> Callable[[T], T]:
        extras = {"args_cls": args_cls, "required_kwargs": dict(required_kwargs or {})}
        return self.registering("trainer_module", name, **extras)

    def get_trainer_module(self, name: str) -> dict[str, Any]:
        entry = self.entry("trainer_module", name)
        return {
            "trainer_cls": plain_object(entry),
            "args_cls": entry.extras.get("args_cls"),
            "required_kwargs": dict(entry.extras.get("required_kwargs", {})),
        }

    def list_trainer_modules(self) -> list[str]:
        return list(self.entries_of("trainer_module"))

    def registering(self, door: str, name: str, **extras: Any) -> Callable[[T], T]:
        if not isinstance(name, str):
            raise TypeError(f'the decorator takes a name: @registry.{door}("name")')
        if (
            not name
            or name != name.strip()
            or set(name) & set("/:")
            or name.lower().endswith(".py")
        ):
            raise OptsError(f"opts couldn't name {name!r}, which would read as a preset or a file")

        def register(value: T) -> T:
            key, caller = (DOORS[door], name), sys._getframe(1).f_globals
            old = self.entries.get(key)
            if old and old.value is not value and not is_same_definition(old.value, value):
                raise OptsError(f"the {door} {name!r} is already registered, as {old.value!r}")
            module, file = caller.get("__name__", ""), caller.get("__file__")
            self.entries[key] = Entry(
                name, value, file or "a registry", key[0], extras, module, file
            )
            self._retire_earlier_definitions(key)
            return value

        return register

    def _retire_earlier_definitions(self, key: tuple[str, str]) -> None:
        """A cell that registers a new registry and then fills it may be run again."""
        for other in MODULE_MAPS if self in MODULE_MAPS else ():
            if other is self:
                return
            entries = other.entries if isinstance(other, KindedMap) else {}
            if key in entries and is_same_definition(entries[key].value, self.entries[key].value):
                del entries[key]

    def entry(self, door: str, name: str) -> Entry:
        entries = self.entries_of(door)
        return get_object(entries, name, door, entries.keys)

    def entries_of(self, door: str) -> dict[str, Entry]:
        found: dict[str, Entry] = {}
        for entry in self._searched():
            if KINDS[DOORS[door]] in kinds_of(entry):
                found.setdefault(entry.name, entry)
        return found

    def _searched(self) -> Iterable[Entry]:
        return self.entries.values()


class _GlobalRegistry(ComponentRegistry):
    """It is always searched, and finds whatever opts could name, built-ins included."""

    def __init__(self) -> None:
        self.entries = DECORATED.entries

    def _searched(self) -> Iterable[Entry]:
        return all_entries()

    def entries_of(self, door: str) -> dict[str, Entry]:
        if door != "trainer_module":
            return super().entries_of(door)
        from trainer.base import BaseTrainer

        return {**super().entries_of(door), "base": Entry("base", BaseTrainer, "built-in")}

    def __reduce__(self) -> str:
        return "registry"


registry: ComponentRegistry = _GlobalRegistry()


def plain_object(entry: Entry) -> Any:
    """What was registered; for a built-in, the class or function that its module stands for."""
    if not isinstance(entry.value, BuiltIn):
        return entry.value
    from trainer.assembly.contracts import main_object  # It imports torch.

    module = entry.load()
    if entry.value.kind.name == "optimizer":
        return _optimizer_maker(module)
    if entry.value.kind.name == "input":
        return _dataset_maker(module)
    return main_object(module)


@functools.cache
def _dataset_maker(module: Any) -> Callable[..., Any]:
    from trainer.assembly.doors.options import bound
    from trainer.opts.frozen import freeze
    from trainer.stages import Stages

    def make(dataset_name: Any, split: str, seed: int = 42, **options: Any) -> Any:
        """`seed` chooses the samples that an input holds out."""
        if split not in ("train", "val", "test"):
            raise OptsError(f"unknown split {split!r}. {suggest(split, ('train', 'val', 'test'))}")
        named = {module.dataset_name_option: dataset_name} if dataset_name else {}
        keywords = bound("input", module.__name__, {**named, **options}).keywords
        own, stages = keywords["get_input_dataset"], Stages()
        sections = {"input": {"input_name_py": own, "val": None}, "model": {"model_name_py": None}}
        stages.opts, stages.data_spec, stages.rank = freeze({"seed": seed, **sections}), None, 0
        return module.get_input_dataset(stages, split, **own)

    return make


@functools.cache
def _optimizer_maker(module: Any) -> Callable[..., Any]:
    from torch import nn

    from trainer.assembly.doors.options import bound

    def make(model: Any, **options: Any) -> Any:
        """Takes a model, or its parameters."""
        if not isinstance(model, nn.Module):
            model = nn.ParameterList(model)
            if not all(isinstance(each, nn.Parameter) for each in model):
                raise OptsError("give a model or its parameters; groups go in the option `groups`")
        keywords = bound("optimizer", module.__name__, options).keywords
        return module.gen_optimizer_fun(None, model, **keywords["gen_optimizer_fun"])

    return make
