"""Opens a run folder: the model with its final weights, with no need of the training data."""

import copy
import logging
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from trainer.assembly.contracts import has_own
from trainer.assembly.graft import graft
from trainer.assembly.resolve import resolve
from trainer.base import BaseTrainer
from trainer.distributed.layout import lone_device
from trainer.engine.predictions import in_target_units
from trainer.errors import OptsError, RunFolderError
from trainer.opts.frozen import FrozenDict, freeze
from trainer.opts.interpolate import escape
from trainer.opts.load import load_opts
from trainer.opts.moving import found_again
from trainer.opts.settings import STAGE_PATHS
from trainer.store.changes import changed_sources
from trainer.store.record import RECORD, Record, read_record, read_result

_log = logging.getLogger("modmap")

Folder = str | os.PathLike[str]

#: The components that build the model, and those that also feed and run it.
FOR_THE_MODEL = ("model", "override")
FOR_USE = (*FOR_THE_MODEL, "input", "forward")


@dataclass(frozen=True)
class SavedRun:
    folder: Path
    #: In eval mode. For an unfinished run, it has the weights of the newest checkpoint.
    model: nn.Module
    opts: FrozenDict
    data_spec: Any
    #: None for an unfinished run.
    result: dict[str, Any] | None


def load_run(
    folder: Folder, device: str | torch.device = "cpu", base: type[BaseTrainer] = BaseTrainer
) -> SavedRun:
    """Imports the model's module as the opts name it. Give `base` if the run had its own."""
    trainer = reopen(folder, FOR_THE_MODEL, base=base)
    path, trainer.device = trainer.folder, torch.device(device)
    model = in_target_units(trainer._saved_model(), trainer.data_spec)
    return SavedRun(path, model, trainer.opts, trainer.data_spec, read_result(path))


def _run_folder(folder: Folder) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(folder)))
    if not (path / RECORD).is_file():
        raise RunFolderError(f"{path} is not a run folder: it has no {RECORD}")
    return path


def saved_opts(record: Record, path: Path) -> dict[str, Any]:
    """With their paths as they are now, if the project has moved."""
    opts = found_again(record.opts, record.opts["output"]["folder"], str(path))
    opts["output"]["folder"] = str(path)
    return opts


def reopen(
    folder: Folder,
    kept: Collection[str],
    overrides: Sequence[str] = (),
    base: type[BaseTrainer] = BaseTrainer,
) -> BaseTrainer:
    """The run's trainer, with only the `kept` components: the others' files may be gone."""
    path = _run_folder(folder)
    record = read_record(path)
    opts = saved_opts(record, path)
    tree = load_opts(escape(_only(opts, kept)), overrides)
    trainer = graft(resolve(tree, base, must_train=False))()
    if trainer.folder != path:
        raise OptsError("output.folder can't be overridden here: name the run's folder instead")
    trainer._record = record
    trainer.opts = freeze(_with_the_rest(tree.plain(), opts, kept) if overrides else opts)
    trainer.device = lone_device(trainer._settings.distributed)
    sources, old_folder = trainer._experiment.source_checksums, record.opts["output"]["folder"]
    if edited := changed_sources(record.source_checksums, sources, old_folder, str(path)):
        _log.warning("Changed since the run in %s was trained: %s", path, ", ".join(edited))
    if not has_own(type(trainer), "init_model"):
        raise OptsError(f"the model of {path} came from a base class: pass that class as base=")
    return trainer


def _only(opts: dict[str, Any], kept: Collection[str]) -> dict[str, Any]:
    opts = copy.deepcopy(opts)
    for stage, (section, key) in STAGE_PATHS.items():
        if stage not in kept:
            opts[section][key] = None
    opts["callbacks"] = []
    if "meter" not in kept:
        opts["output"]["meters"] = []
    return opts


def _with_the_rest(
    resolved: dict[str, Any], saved: dict[str, Any], kept: Collection[str]
) -> dict[str, Any]:
    """A stage may read another's options."""
    for stage, (section, key) in STAGE_PATHS.items():
        if stage not in kept:
            resolved[section][key] = saved[section][key]
    return resolved
