"""Opens a run folder: the model with its final weights, with no need of the training data."""

import copy
import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from trainer.assembly.contracts import has_own
from trainer.assembly.graft import graft
from trainer.assembly.resolve import resolve
from trainer.base import BaseTrainer
from trainer.errors import OptsError, RunFolderError
from trainer.opts.frozen import FrozenDict, freeze
from trainer.opts.interpolate import escape
from trainer.opts.load import load_opts
from trainer.opts.moving import found_again
from trainer.opts.settings import STAGE_PATHS
from trainer.store.changes import changed_sources
from trainer.store.record import RECORD, read_record, read_result

_log = logging.getLogger("modmap")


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
    folder: str | os.PathLike[str],
    device: str | torch.device = "cpu",
    base: type[BaseTrainer] = BaseTrainer,
) -> SavedRun:
    """Imports the model's module as the opts name it. Give `base` if the run had its own."""
    path = Path(os.path.abspath(os.path.expanduser(folder)))
    if not (path / RECORD).is_file():
        raise RunFolderError(f"{path} is not a run folder: it has no {RECORD}")
    record = read_record(path)
    old_folder = record.opts["output"]["folder"]
    opts = found_again(record.opts, old_folder, str(path))
    opts["output"]["folder"] = str(path)
    trainer = graft(resolve(load_opts(escape(_for_the_model(opts))), base, must_train=False))()
    trainer.opts, trainer.device = freeze(opts), torch.device(device)
    sources = trainer._experiment.source_checksums
    if edited := changed_sources(record.source_checksums, sources, old_folder, str(path)):
        _log.warning("Changed since the run in %s was trained: %s", path, ", ".join(edited))
    if not has_own(type(trainer), "init_model"):
        raise OptsError(f"the model of {path} came from a base class: pass that class as base=")
    model = trainer._saved_model()
    return SavedRun(path, model, trainer.opts, record.data_spec, read_result(path))


def _for_the_model(opts: dict[str, Any]) -> dict[str, Any]:
    """Without the components that play no part in building it, whose files may be gone."""
    opts = copy.deepcopy(opts)
    for stage, (section, key) in STAGE_PATHS.items():
        if stage not in ("model", "override"):
            opts[section][key] = None
    opts["callbacks"] = opts["output"]["meters"] = []
    return opts
