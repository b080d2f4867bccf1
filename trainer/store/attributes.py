"""The plain values that stages keep as attributes of the trainer, such as a counter."""

import hashlib
import inspect
import logging
import operator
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
        self._as_built = self._outlines()
        self._loaded: set[str] = set()
        self._has_warned = False

    def state_dict(self) -> dict[str, Any]:
        saved, unsaved, replaced, rearranged = {}, [], [], []
        for name, outline in self._outlines().items():
            built = self._as_built.get(name)
            if built and built.digest == outline.digest and name not in self._loaded:
                continue
            if not outline.is_same_object(built):
                replaced.append(name)
            elif built and not all(map(operator.is_, built.arrays, outline.arrays)):
                rearranged.append(name)
            if outline.can_be_restored(built):
                saved[name] = outline.value
            else:
                unsaved.append(name)
        # A flag may say that one of the unsaved has been made.
        unsaved += [name for name, value in saved.items() if unsaved and type(value) is bool]
        if unsaved and not self._has_warned:
            self._has_warned = True
            names = ", ".join(f"self.{name}" for name in unsaved)
            _log.warning("Checkpoints leave out %s, so a resumed run starts them anew.", names)
        values = {name: value for name, value in saved.items() if name not in unsaved}
        return {"values": values, "replaced": replaced, "rearranged": rearranged}

    def load_state_dict(self, saved: dict[str, Any]) -> None:
        # What set-up put where something else has since been put may be a row of a table, or a
        # file, so it isn't filled.
        outlines = (built for name, built in self._as_built.items() if name in saved["rearranged"])
        spared = [array for built in outlines for array in built.arrays]
        live = stages_attributes(self._trainer)
        live = {name: value for name, value in live.items() if name not in saved["replaced"]}
        refill(live, saved["values"], self._model, spared)
        vars(self._trainer).update(live)
        self._loaded = set(live)

    def _outlines(self) -> dict[str, "_Outline"]:
        own = stages_attributes(self._trainer)
        weights = set(map(id, (*self._model.parameters(), *self._model.buffers()) if own else ()))
        return {name: _Outline(value, weights) for name, value in own.items()}


class _Outline(pickle.Pickler):
    """Hashes plain values, and notes which object anything else is. Nothing is ever loaded."""

    def __init__(self, value: Any, weights: set[int]) -> None:
        hashed = hashlib.sha256()
        super().__init__(SimpleNamespace(write=hashed.update))
        self.value, self._weights = value, weights
        self._has_unfit_tensor = self._has_own_class = False
        self._shards: list[torch.Size] = []
        self.arrays: list[Any] = []
        self.dump(value)
        self.clear_memo()
        self.digest = hashed.digest()

    def is_same_object(self, built: "_Outline | None") -> bool:
        return built is not None and built.value is self.value

    def can_be_restored(self, built: "_Outline | None") -> bool:
        """A shard is loaded by the example of a live one, and a class is kept only by filling."""
        if self._shards and (built is None or built._shards != self._shards):
            return False
        if self._has_unfit_tensor or (self._has_own_class and not self.is_same_object(built)):
            return False
        try:
            Encoder().encode(self.value)
        except (CheckpointError, RecursionError):
            return False
        return True

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, _COMPARED_BY_VALUE):
            if isinstance(value, dict | list):
                self._has_own_class |= type(value).__module__ not in ("builtins", "collections")
            return None
        if id(value) in self._weights:  # A copy is no substitute.
            self._has_unfit_tensor = True
        elif is_sharded(value):  # Always saved, since the example must be in the live state.
            self._shards.append(value.shape)
            self._has_unfit_tensor |= not value.placements[0].is_shard(0)
            return uuid.uuid4().hex
        elif isinstance(value, Tensor | np.ndarray):
            self.arrays.append(value)
            # A checkpoint would hold a sparse one with all its zeros.
            self._has_unfit_tensor |= isinstance(value, Tensor) and value.layout != torch.strided
            return fingerprint(value)
        return id(value)
