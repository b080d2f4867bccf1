"""The plain values that stages keep as attributes of the trainer, such as a counter."""

import hashlib
import inspect
import logging
import pickle
import random
import uuid
from collections import deque
from pathlib import PurePath
from types import NoneType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainer.distributed.shards import is_sharded
from trainer.engine.fingerprint import fingerprint
from trainer.errors import CheckpointError
from trainer.store.codec import Encoder
from trainer.store.refill import refill

_log = logging.getLogger("modmap")

_COMPARED_BY_VALUE = (
    *(str, int, float, NoneType, list, tuple, dict, set, frozenset, deque, bytes, complex, range),
    *(PurePath, np.generic, random.Random, torch.Generator),
    *(np.random.Generator, np.random.BitGenerator, np.random.RandomState),
)


def stages_attributes(trainer: Any) -> dict[str, Any]:
    """All but those that the core's classes declare."""
    cores = (each for each in type(trainer).__mro__ if each.__module__.startswith("trainer."))
    declared = {name for each in cores for name in (*vars(each), *inspect.get_annotations(each))}
    return {name: value for name, value in vars(trainer).items() if name not in declared}


class Attributes:
    """Saves those that have changed since set-up. Set-up makes the rest again, however large."""

    #: A checkpoint needn't have its state.
    only_watches = True

    def __init__(self, trainer: Any, model: nn.Module) -> None:
        self._trainer, self._model = trainer, model
        self._as_built = {name: outline.digest() for name, outline in self._outlines().items()}
        self._has_warned = False

    def state_dict(self) -> dict[str, Any]:
        saved, unsaved = {}, []
        for name, outline in self._outlines().items():
            if outline.digest() == self._as_built.get(name):
                continue
            if outline.has_weight or not _can_be_saved(outline.value):
                unsaved.append(name)
            else:
                saved[name] = outline.value
        # A flag may say that one of the unsaved has been made.
        unsaved += [name for name, value in saved.items() if unsaved and type(value) is bool]
        if unsaved and not self._has_warned:
            self._has_warned = True
            names = ", ".join(f"self.{name}" for name in unsaved)
            _log.warning("Checkpoints leave out %s, so a resumed run starts them anew.", names)
        return {name: value for name, value in saved.items() if name not in unsaved}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        live = stages_attributes(self._trainer)
        refill(live, saved, self._model)
        vars(self._trainer).update(live)
        self._as_built = {k: digest for k, digest in self._as_built.items() if k not in saved}

    def _outlines(self) -> dict[str, "_Outline"]:
        own = stages_attributes(self._trainer)
        weights = set(map(id, (*self._model.parameters(), *self._model.buffers()) if own else ()))
        return {name: _Outline(value, weights) for name, value in own.items()}


class _Outline(pickle.Pickler):
    """Hashes plain values, and notes which object anything else is. Nothing is ever loaded."""

    def __init__(self, value: Any, weights: set[int]) -> None:
        hashed = hashlib.sha256()
        super().__init__(SimpleNamespace(write=hashed.update))
        self.value, self.digest, self._weights = value, hashed.digest, weights
        #: Whether it holds one of the model's own tensors, for which a copy is no substitute.
        self.has_weight = False
        self.dump(value)

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, _COMPARED_BY_VALUE):
            return None
        if id(value) in self._weights:
            self.has_weight = True
        elif is_sharded(value):  # Always saved: a shard is loaded by the example of a live one.
            return uuid.uuid4().hex
        elif isinstance(value, Tensor | np.ndarray):
            return fingerprint(value)
        return id(value)


def _can_be_saved(value: Any) -> bool:
    try:
        Encoder().encode(value)
    except (CheckpointError, RecursionError):
        return False
    return True
