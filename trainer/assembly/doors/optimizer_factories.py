"""Optimizers made by `factory(model, config)`, whose options are in `config.optimizer`."""

import difflib
import enum
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from trainer.assembly.built_in import built_in_map
from trainer.assembly.contracts import read_blueprint
from trainer.assembly.doors.decorators import registry
from trainer.assembly.doors.options import bound
from trainer.assembly.kinds import KINDS
from trainer.assembly.lookup import Found
from trainer.assembly.maps import Entry
from trainer.errors import OptsError
from trainer.opts.reference import Reference

Factory = TypeVar("Factory", bound=Callable[..., Any])


def register_optimizer(name: str | enum.Enum) -> Callable[[Factory], Factory]:
    """A decorator for `factory(model, config)`."""
    return registry.registering("optimizer", _text(name), takes_config=True)


def get_optimizer(model: Any, config: Any) -> Any:
    """The optimizer that `config.optimizer.optimizer_type` names."""
    name = _text(_read(_read(config, "optimizer"), "optimizer_type"))
    return _factory(registry.entry("optimizer", name.partition("/")[0]), name)(model, config)


def get_registered_optimizers() -> dict[str, Callable[[Any, Any], Any]]:
    entries = registry.entries_of("optimizer")
    return {name: _factory(entry, name) for name, entry in entries.items()}


def register_builtin_optimizers() -> None:
    """Import the built-in optimizers now, rather than when each is first named."""
    for built_in in built_in_map().values():
        if built_in.kind.name == "optimizer":
            built_in.load()


class _FromConfig:
    """A factory for an optimizer that came through any other door."""

    def __init__(self, entry: Entry, name: str) -> None:
        self._entry, self._name = entry, name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _FromConfig) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self._name)

    def __call__(self, model: Any, config: Any) -> Any:
        section = _read(config, "optimizer")
        found = Found(Reference(self._entry.name), self._entry.load())
        known = read_blueprint(found, KINDS["optimizer"], object).options()
        # One config often has the options of several optimizers, so the others' are passed over.
        for key in section if isinstance(section, Mapping) else getattr(section, "__dict__", ()):
            near = difflib.get_close_matches(key, [*known, "learning_rate"], n=1, cutoff=0.9)
            if near and near != [key]:
                raise OptsError(
                    f"config.optimizer.{key} would be ignored. Did you mean {near[0]!r}?"
                )
        given = {name: _read(section, name, None) for name in known}
        if "lr" in known and (rate := _read(section, "learning_rate", None)) is not None:
            given["lr"] = rate
        given = {name: value for name, value in given.items() if value is not None}
        # Its own entry, since a factory that wraps it may have taken its name since.
        slot = bound("optimizer", self._name, given, {self._entry.name: found.value})
        ((name, part),) = slot.blueprint.parts.items()
        return part.target(None, model, **slot.keywords[name])


def _factory(entry: Entry, name: str) -> Callable[[Any, Any], Any]:
    if not entry.extras.get("takes_config"):
        return _FromConfig(entry, name)
    if name != entry.name:
        raise OptsError(f"{name!r}: this factory is given the config as it is, so takes no preset")
    factory: Callable[[Any, Any], Any] = entry.value
    return factory


def _read(holder: Any, key: str, *default: Any) -> Any:
    value = holder.get(key) if isinstance(holder, Mapping) else getattr(holder, key, None)
    if value is None and not default:
        raise OptsError(f"the config has no {key}; config.optimizer.optimizer_type is the name")
    return value


def _text(name: Any) -> Any:
    if isinstance(name, enum.Enum):
        return name.value if isinstance(name.value, str) else name.name.lower()
    return name
