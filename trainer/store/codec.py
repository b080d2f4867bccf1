"""State as JSON that keeps Python's types, with its tensors set aside. Reading it runs no code."""

import base64
import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainer.distributed.shards import is_sharded, local_part
from trainer.errors import CheckpointError

_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}
_COLLECTIONS = {kind.__name__: kind for kind in (tuple, set, frozenset, torch.Size)}
_FACTORIES = {kind.__name__: kind for kind in (int, float, str, list, dict, set)}
_BIT_GENERATORS = ("PCG64", "PCG64DXSM", "MT19937", "Philox", "SFC64")


class Encoder:
    """Anything but a list or a JSON scalar becomes `{"type": ..., "value": ...}`."""

    def __init__(self) -> None:
        #: The tensors met so far, and this rank's parts of the sharded ones.
        self.whole: dict[str, Tensor] = {}
        self.parts: dict[str, Tensor] = {}

    def encode(self, value: Any, path: str = "") -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, list):
            return [self.encode(item, _below(path, key)) for key, item in enumerate(value)]
        if isinstance(value, Tensor) and value.dtype != torch.complex128:
            return self._tensor(value.detach(), path)
        kind, content = self._taken_apart(value, path)
        return {"type": kind, "value": content}

    def _taken_apart(self, value: Any, path: str) -> tuple[str, Any]:
        name = type(value).__name__
        if isinstance(value, dict):
            if any(isinstance(key, Tensor) for key in value):
                raise CheckpointError(
                    f"{path} has a tensor as a key, which would be another tensor after a resume. "
                    "Use the parameter's name."
                )
            pairs = [
                [self.encode(k, path), self.encode(v, _below(path, k))] for k, v in value.items()
            ]
            factory = getattr(value, "default_factory", None) if name == "defaultdict" else None
            if factory in _FACTORIES.values():
                return name, [getattr(factory, "__name__", ""), pairs]
            if factory is None:
                return name if name in _MAPPINGS else "dict", pairs
        if type(value) in _COLLECTIONS.values():
            return name, self.encode(list(value), path)
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "OV":
            raw = base64.b64encode(value.tobytes()).decode()
            shape = value.shape if isinstance(value, np.ndarray) else None
            return "numpy", [value.dtype.str, shape, raw]
        for kind, (python_type, take_apart, _) in _OTHERS.items():
            if isinstance(value, python_type):
                return kind, self.encode(take_apart(value), path)
        raise CheckpointError(
            f"{path} is a {name}, which a checkpoint can't hold. Keep numbers, text, tensors, "
            "arrays and containers of them, or give the object state_dict and load_state_dict."
        )

    def _tensor(self, tensor: Tensor, path: str) -> dict[str, Any]:
        key = path
        while key in self.whole or key in self.parts:
            key += "'"
        sparse_dims = tensor.sparse_dim() if tensor.is_sparse else 0
        dense = local_part(tensor).to_dense()
        (self.parts if is_sharded(tensor) else self.whole)[key] = dense
        return {
            "type": "tensor",
            "key": key,
            "shape": list(tensor.shape),
            "is_sharded": is_sharded(tensor),
            "on_gpu": tensor.is_cuda,
            "sparse_dims": sparse_dims,
            "dim_order": None if dense.is_contiguous() else dense.dim_order(),
        }


def decode(
    tree: Any, read_tensor: Callable[[dict[str, Any], Any], Tensor], like: Any = None
) -> Any:
    """`read_tensor` gets each tensor's entry, and its counterpart in `like`, the live state."""

    def pairs(content: list[list[Any]]) -> dict[Any, Any]:
        keyed = ((decode(key, read_tensor), item) for key, item in content)
        return {key: decode(item, read_tensor, _counterpart(like, key)) for key, item in keyed}

    if isinstance(tree, list):
        return [decode(item, read_tensor, _counterpart(like, key)) for key, item in enumerate(tree)]
    if not isinstance(tree, dict):
        return tree
    kind, content = tree["type"], tree.get("value", ())
    if kind == "tensor":
        tensor = read_tensor(tree, like)
        return tensor.to_sparse(tree["sparse_dims"]) if tree["sparse_dims"] else tensor
    if kind in _MAPPINGS:
        return _MAPPINGS[kind](pairs(content))
    if kind == "defaultdict":
        return defaultdict(_FACTORIES[content[0]], pairs(content[1]))
    if kind == "numpy":
        dtype, shape, raw = content
        array = np.frombuffer(base64.b64decode(raw), dtype).copy()
        return array[0] if shape is None else array.reshape(shape)
    rebuild = _COLLECTIONS[kind] if kind in _COLLECTIONS else _OTHERS[kind][2]
    return rebuild(decode(content, read_tensor, like))


def _counterpart(like: Any, key: Any) -> Any:
    """A tensor stands for all that is below it, as a parameter does for its optimizer state."""
    if isinstance(like, Mapping):
        return like.get(key)
    if isinstance(like, list | tuple):
        return like[key] if isinstance(key, int) and key < len(like) else None
    return like if isinstance(like, Tensor) else None


def _below(path: str, key: Any) -> str:
    return f"{path}.{key}" if path else str(key)


def _python_generator(state: tuple[Any, ...]) -> random.Random:
    generator = random.Random()
    generator.setstate(state)
    return generator


def _numpy_generator(state: dict[str, Any]) -> np.random.Generator:
    name = _BIT_GENERATORS[_BIT_GENERATORS.index(state["bit_generator"])]
    bits = getattr(np.random, name)()
    bits.state = state
    return np.random.Generator(bits)


def _numpy_random_state(state: dict[str, Any]) -> np.random.RandomState:
    generator = np.random.RandomState()
    generator.set_state(state)
    return generator


def _dtype(name: str) -> torch.dtype:
    return {str(v): v for v in vars(torch).values() if isinstance(v, torch.dtype)}[name]


#: By tag: the type, how to take a value apart, and how to put it together again.
_OTHERS: dict[str, tuple[Any, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "complex": (complex, repr, complex),
    # safetensors has no such dtype.
    "complex128": (Tensor, lambda t: torch.view_as_real(t.resolve_conj()), torch.view_as_complex),
    "deque": (deque, lambda d: [list(d), d.maxlen], lambda parts: deque(*parts)),
    "range": (range, lambda r: [r.start, r.stop, r.step], lambda parts: range(*parts)),
    "path": (PurePath, str, Path),
    "dtype": (torch.dtype, str, _dtype),
    "device": (torch.device, str, torch.device),
    "python_generator": (random.Random, lambda g: g.getstate(), _python_generator),
    "numpy_generator": (np.random.Generator, lambda g: g.bit_generator.state, _numpy_generator),
    "numpy_random_state": (
        np.random.RandomState,
        lambda g: g.get_state(legacy=False),
        _numpy_random_state,
    ),
    "torch_generator": (
        torch.Generator,
        lambda g: [g.device.type, g.get_state()],
        lambda parts: torch.Generator(parts[0]).set_state(parts[1]),
    ),
}
