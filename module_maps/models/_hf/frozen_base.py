"""Keeps a LoRA model's frozen base out of its state dict, and a record of that base in it."""

import functools
import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn

from module_maps._revisions import RECORD
from module_maps._sharding import is_sharded, sharded_like
from module_maps.models._hf.pretrained import Pretrained
from trainer import CheckpointError

_ELEMENTS_AT_ONCE = 1 << 20


class FrozenBase:
    """A weight is left out only while it is frozen and still has the value that was loaded."""

    def __init__(self, model: nn.Module, head: list[str], source: Pretrained) -> None:
        in_head = tuple(f"{name}." for name in head)
        self._weights = {k: v for k, v in model.named_parameters() if not k.startswith(in_head)}
        self._sums = {name: _row_sums(weight) for name, weight in self._weights.items()}
        self._source = source
        self.record = {
            "name": os.path.basename(source.name) if os.path.isabs(source.name) else source.name,
            "revision": source.revision,
            "dtype": source.dtype,
            "checksum": _checksum(self._weights),
        }
        #: Once in the state dict, a weight stays: an average of the weights may count on it.
        self._kept: set[str] = set()

    def leave_out_of(self, adapted: Any) -> None:
        names = {id(weight): name for name, weight in self._weights.items()}
        del self._weights  # Sharding replaces them, and they must then be freed.
        #: From each name in the adapted model to that in the base. A tied weight has several.
        self._names = {
            name: names[id(weight)]
            for name, weight in adapted.named_parameters(remove_duplicate=False)
            if id(weight) in names
        }
        adapted.frozen_base = self
        # torch marks this hook with an attribute, which a bound method can't have.
        adapted.register_state_dict_post_hook(functools.partial(self._after_saving))
        adapted.register_load_state_dict_pre_hook(self._before_loading)

    def changed(self, state: dict[str, Any], prefix: str = "") -> set[str]:
        """The base's weights that `state` has other values for. Under fsdp, every rank must ask."""
        weights = {k: state[prefix + k] for k in self._names if prefix + k in state}
        flags = [self._differs(name, weight) for name, weight in weights.items()]
        shard = next(filter(is_sharded, weights.values()), None)
        if shard is not None:
            counts = torch.tensor(flags, dtype=torch.int32, device=shard.device)
            torch.distributed.all_reduce(counts, group=shard.device_mesh.get_group())
            flags = counts.tolist()
        return {name for name, flag in zip(weights, flags, strict=True) if flag}

    def _differs(self, name: str, weight: Any) -> bool:
        """By value, since a write through `.data` or by an optimizer may leave no other trace."""
        sums = self._sums[self._names[name]]
        if is_sharded(weight):
            mesh, weight = weight.device_mesh, weight.to_local()
            start = -(-len(sums) // mesh.size()) * mesh.get_local_rank()
            sums = sums[start : start + len(weight)]
        return not torch.equal(_row_sums(weight), sums)

    def _after_saving(self, model: nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
        weights = model.named_parameters(remove_duplicate=False)
        self._kept |= {name for name, weight in weights if weight.requires_grad}
        self._kept |= self.changed(state, prefix)
        for name in self._names.keys() - self._kept:
            state.pop(prefix + name, None)
        state[prefix + RECORD] = torch.tensor(
            [*json.dumps(self.record).encode()], dtype=torch.uint8
        )

    def _before_loading(self, model: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
        if prefix + RECORD not in state:
            return  # Not saved by these hooks, so nothing vouches for what it lacks.
        self._check(json.loads(bytes(state.pop(prefix + RECORD).tolist())))
        live = whole_state(model)
        saved = {name for name in self._names if prefix + name in state}
        self._kept |= saved
        # The best checkpoint may be from before a weight was unfrozen.
        if stale := self.changed(live) - saved:
            originals = self._load_again()
            state.update({prefix + name: originals[self._names[name]] for name in stale})
        # The core shards what it reads like the state dict, which these weights weren't in.
        for name in self._names.keys() & live.keys():
            state[prefix + name] = sharded_like(state.get(prefix + name, live[name]), live[name])

    def _load_again(self) -> dict[str, Any]:
        with torch.random.fork_rng(devices=[]):  # A new head draws numbers.
            weights = dict(self._source.load()[0].named_parameters())
        weights = {name: weights[name] for name in self._sums}
        self._check(self.record, self.record | {"checksum": _checksum(weights)})
        return weights

    def _check(self, saved: dict[str, Any], loaded: dict[str, Any] | None = None) -> None:
        loaded = loaded or self.record
        if saved["checksum"] == loaded["checksum"]:
            return
        cures = [
            f"model.{key}={saved[key]}"
            for key in ("revision", "dtype")
            if saved[key] not in (None, loaded[key])
        ]
        cure = f"Set {' '.join(cures)}" if cures else "Name that base, or put its files back"
        raise CheckpointError(
            f"these LoRA weights were trained on another base: {_described(saved['name'], saved)}, "
            f"not {_described(self._source.name, loaded)}. {cure}."
        )


def whole_state(adapted: Any) -> dict[str, Any]:
    """With the base: the hooks are on the outermost module only."""
    return adapted.base_model.state_dict(prefix="base_model.")


def _described(name: str, record: dict[str, Any]) -> str:
    revision = f"revision {record['revision']}, " if record["revision"] else ""
    return f"{name} ({revision}{record['dtype']}, checksum {record['checksum'][:12]})"


def _checksum(weights: dict[str, Any]) -> str:
    """Of the values alone, which outlast transformers' names for them."""

    def digest(weight: Tensor) -> bytes:
        return hashlib.sha256(weight.detach().flatten().view(torch.uint8).numpy().data).digest()

    with ThreadPoolExecutor() as pool:
        return hashlib.sha256(b"".join(pool.map(digest, weights.values()))).hexdigest()


def _row_sums(weight: Tensor) -> Tensor:
    """A fingerprint of each row's bits: exact on any device, and cheap enough for every save."""
    if not weight.numel():
        return torch.zeros(0, dtype=torch.int64)
    rows = torch.atleast_1d(weight.detach())
    bits = rows.reshape(len(rows), -1).contiguous().view(torch.int16)
    places = torch.arange(1, 2 * bits.shape[1], 2, device=bits.device)
    pieces = bits.split(max(1, _ELEMENTS_AT_ONCE // bits.shape[1]))
    return torch.cat([(piece * places).sum(1) for piece in pieces]).cpu()
