"""Opens a run folder: the model with its final weights, with no need of the training data."""

import copy
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from trainer.assembly.graft import graft
from trainer.assembly.resolve import resolve
from trainer.base import BaseTrainer
from trainer.engine.seeding import save_random_state
from trainer.errors import RunFolderError
from trainer.opts.frozen import FrozenDict, freeze
from trainer.opts.interpolate import escape
from trainer.opts.load import load_opts
from trainer.opts.moving import found_again
from trainer.opts.settings import STAGE_PATHS
from trainer.store.record import RECORD, RESULT, read_json, read_opts, read_record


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
    record, saved = read_record(path), read_opts(path)
    opts = found_again(saved, saved["output"]["folder"], str(path))
    opts["output"]["folder"] = str(path)
    trainer = graft(resolve(load_opts(escape(_for_the_model(opts))), base, must_train=False))()
    trainer.opts, trainer.device = freeze(opts), torch.device(device)
    restore_random = save_random_state(trainer.device)
    try:
        model = trainer._saved_model()
    finally:
        restore_random()
    result = read_json(path / RESULT) if (path / RESULT).is_file() else None
    return SavedRun(path, model, trainer.opts, record.data_spec, result)


def _for_the_model(opts: dict[str, Any]) -> dict[str, Any]:
    """Without the components that play no part in building it, whose files may be gone."""
    opts = copy.deepcopy(opts)
    for stage, (section, key) in STAGE_PATHS.items():
        if stage not in ("model", "override"):
            opts[section][key] = None
    opts["callbacks"] = opts["output"]["meters"] = []
    return opts
