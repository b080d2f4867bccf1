"""Assembles a PyTorch trainer from the modules that an opts file names."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trainer.assembly.doors.decorators import ComponentRegistry, get_object, registry
    from trainer.assembly.doors.factories import ComponentFactory
    from trainer.assembly.doors.hparams import AlgorithmHparams, get_algorithm_registry
    from trainer.assembly.doors.optimizer_factories import (
        get_optimizer,
        get_registered_optimizers,
        register_builtin_optimizers,
        register_optimizer,
    )
    from trainer.assembly.doors.options import preset_options
    from trainer.assembly.doors.trainers import Trainer, get_trainer
    from trainer.assembly.graft import constructTrainerClass, overrideAdditionalMethods
    from trainer.assembly.maps import MODULE_MAPS, getClassFromModule, getModule, registerModuleMap
    from trainer.assembly.saved_run import SavedRun, load_run
    from trainer.base import BaseTrainer
    from trainer.distributed.meeting import Rendezvous
    from trainer.engine.algorithms import Algorithm
    from trainer.engine.batches import BatchTransform
    from trainer.engine.groups import Group, parameter_groups
    from trainer.engine.meters import as_meter
    from trainer.engine.predictions import prediction_columns, unscaled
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
        suggest,
    )
    from trainer.opts.component import Component, reference
    from trainer.opts.settings import TRAINER_KEY
    from trainer.opts.text import json_mistake, read_text, text_pieces
    from trainer.store.metric_log import read_metrics
    from trainer.studies.comparing import compare_runs
    from trainer.studies.examining import examine
    from trainer.studies.exporting import export_run
    from trainer.studies.pages.report import draw_report
    from trainer.studies.predicting import predict_run
    from trainer.studies.profiling import profile_opts
    from trainer.studies.scoring import evaluate_run
    from trainer.studies.sweeps.folder import Trial
    from trainer.studies.sweeps.sweeping import sweep
    from trainer.studies.verify import verify_opts

__all__ = [
    "MODULE_MAPS",
    "TRAINER_KEY",
    "Algorithm",
    "AlgorithmHparams",
    "BaseTrainer",
    "BatchTransform",
    "CheckpointError",
    "Component",
    "ComponentFactory",
    "ComponentRegistry",
    "DataError",
    "Group",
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
    "Trainer",
    "TrainingError",
    "Trial",
    "as_meter",
    "compare_runs",
    "constructTrainerClass",
    "draw_report",
    "evaluate_run",
    "examine",
    "export_run",
    "getClassFromModule",
    "getModule",
    "get_algorithm_registry",
    "get_object",
    "get_optimizer",
    "get_registered_optimizers",
    "get_trainer",
    "json_mistake",
    "load_run",
    "overrideAdditionalMethods",
    "parameter_groups",
    "predict_run",
    "prediction_columns",
    "preset_options",
    "profile_opts",
    "read_metrics",
    "read_text",
    "reference",
    "registerModuleMap",
    "register_builtin_optimizers",
    "register_optimizer",
    "registry",
    "suggest",
    "sweep",
    "text_pieces",
    "unscaled",
    "verify_opts",
]

# Loaded on first use, the lightest first, so that `modmap --help` doesn't wait for torch.
_HOMES = (
    "errors",
    "assembly.maps",
    "assembly.doors.decorators",
    "opts.settings",
    "opts.component",
    "opts.text",
    "studies.comparing",
    "studies.pages.report",
    "studies.sweeps.sweeping",
    "studies.examining",
    "engine.progress",
    "engine.seeding",
    "engine.batches",
    "engine.groups",
    "engine.meters",
    "engine.predictions",
    "engine.algorithms",
    "distributed.meeting",
    "store.metric_log",
    "base",
    "assembly.graft",
    "assembly.saved_run",
    "assembly.doors.options",
    "assembly.doors.factories",
    "assembly.doors.hparams",
    "assembly.doors.optimizer_factories",
    "assembly.doors.trainers",
    "studies.scoring",
    "studies.predicting",
    "studies.exporting",
    "studies.profiling",
    "studies.verify",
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
