"""Assembles a PyTorch trainer from the modules that an opts file names."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainer.assembly.graft import (
        constructTrainerClass,
        get_trainer,
        overrideAdditionalMethods,
    )
    from trainer.assembly.maps import MODULE_MAPS, getClassFromModule, getModule, registerModuleMap
    from trainer.base import BaseTrainer
    from trainer.engine.batches import BatchTransform
    from trainer.engine.progress import Length, Progress
    from trainer.engine.seeding import SampleRandom
    from trainer.errors import DataError, ModmapError, OptsError, RunFolderError, TrainingError
    from trainer.opts.component import Component, reference
    from trainer.opts.settings import TRAINER_KEY

__all__ = [
    "MODULE_MAPS",
    "TRAINER_KEY",
    "BaseTrainer",
    "BatchTransform",
    "Component",
    "DataError",
    "Length",
    "ModmapError",
    "OptsError",
    "Progress",
    "RunFolderError",
    "SampleRandom",
    "TrainingError",
    "constructTrainerClass",
    "getClassFromModule",
    "getModule",
    "get_trainer",
    "overrideAdditionalMethods",
    "reference",
    "registerModuleMap",
]

# Loaded on first use, the lightest first, so that `modmap --help` doesn't wait for torch.
_HOMES = (
    "errors",
    "assembly.maps",
    "opts.settings",
    "opts.component",
    "engine.progress",
    "engine.seeding",
    "engine.batches",
    "base",
    "assembly.graft",
)


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _HOMES:
            module = importlib.import_module(f"trainer.{home}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'trainer' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
