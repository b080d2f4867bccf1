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
    from trainer.assembly.saved_run import SavedRun, load_run
    from trainer.base import BaseTrainer
    from trainer.distributed.meeting import Rendezvous
    from trainer.engine.batches import BatchTransform
    from trainer.engine.progress import Length, Progress
    from trainer.engine.seeding import SampleRandom
    from trainer.errors import (
        CheckpointError,
        DataError,
        LaunchError,
        ModmapError,
        OptsError,
        RunFolderError,
        RunStopped,
        TrainingError,
    )
    from trainer.opts.component import Component, reference
    from trainer.opts.settings import TRAINER_KEY
    from trainer.store.metric_log import read_metrics

__all__ = [
    "MODULE_MAPS",
    "TRAINER_KEY",
    "BaseTrainer",
    "BatchTransform",
    "CheckpointError",
    "Component",
    "DataError",
    "LaunchError",
    "Length",
    "ModmapError",
    "OptsError",
    "Progress",
    "Rendezvous",
    "RunFolderError",
    "RunStopped",
    "SampleRandom",
    "SavedRun",
    "TrainingError",
    "constructTrainerClass",
    "getClassFromModule",
    "getModule",
    "get_trainer",
    "load_run",
    "overrideAdditionalMethods",
    "read_metrics",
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
    "distributed.meeting",
    "store.metric_log",
    "base",
    "assembly.graft",
    "assembly.saved_run",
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
