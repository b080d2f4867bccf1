"""An algorithm's options as a dataclass, with presets."""

import copy
import dataclasses
import inspect
from typing import Any, Self

from trainer.assembly.doors.decorators import plain_object, registry
from trainer.assembly.doors.options import bound
from trainer.assembly.maps import Entry
from trainer.engine.algorithms import Algorithm
from trainer.errors import OptsError
from trainer.opts.signature import REQUIRED, read_signature


class AlgorithmHparams:
    """No dataclass itself, so that a subclass may be a frozen one or not."""

    def initialize_object(self) -> Algorithm:
        raise OptsError(f"{type(self).__name__} must define initialize_object")

    @classmethod
    def load(cls, preset: str | None = None) -> Self:
        """The options of a preset, or the defaults."""
        names = [name for name, known in get_algorithm_registry().items() if known is cls]
        name = names[0] if names else cls.__name__
        return _load(name if preset is None else f"{name}/{preset}", {name: cls})

    @staticmethod
    def load_multiple(*names: str) -> list["AlgorithmHparams"]:
        """Each is "name" or "name/preset"."""
        for name in names:
            registry.entry("algorithm", name.partition("/")[0])
        known = get_algorithm_registry()
        return [_load(name, known) for name in names]


def get_algorithm_registry() -> dict[str, type[AlgorithmHparams]]:
    return {name: _hparams_of(entry) for name, entry in registry.entries_of("algorithm").items()}


def _load(name: str, classes: dict[str, Any]) -> Any:
    component = bound("algorithm", name, own_map=classes).component()
    return component.target(**component.keywords)


_made: dict[type, type[AlgorithmHparams]] = {}


def _hparams_of(entry: Entry) -> type[AlgorithmHparams]:
    """An algorithm that was registered by itself gets a class made from its signature."""
    cls = plain_object(entry)
    if inspect.isclass(cls) and issubclass(cls, AlgorithmHparams):
        return cls
    if cls not in _made:
        fields = [
            (name, option.annotation, _field(option.default))
            for name, option in read_signature(cls).options.items()
        ]
        namespace = {"initialize_object": lambda self: cls(**vars(self))}
        name, bases = f"{cls.__name__}Hparams", (AlgorithmHparams,)
        _made[cls] = dataclasses.make_dataclass(
            name, fields, bases=bases, namespace=namespace, kw_only=True
        )
        _made[cls].__module__ = cls.__module__  # Where its presets are looked for.
    return _made[cls]


def _field(default: Any) -> Any:
    if default is REQUIRED:
        return dataclasses.field()
    return dataclasses.field(default_factory=lambda: copy.deepcopy(default))
