"""A checksum of all that loading a sample could change: the data set, and what its code names."""

import hashlib
import inspect
import logging
import pickle
import sys
import sysconfig
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np
from torch import Tensor

from trainer.speed.tracing import LeftOutError

_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<")
_LARGEST_READ = 1 << 20


def state_digest(holder: Any) -> bytes:
    digest = hashlib.sha256()
    try:
        _Describer(SimpleNamespace(write=digest.update)).dump(holder)
    except Exception as error:  # A class's own pickling may raise anything.
        raise LeftOutError(
            f"the data set holds what workers can't safely share, such as an open file ({error})"
        ) from None
    return digest.digest()


class _Describer(pickle.Pickler):
    """Pickles code as the values that it refers to. What it writes is never loaded."""

    def reducer_override(self, value: Any) -> Any:
        if value is list:
            return NotImplemented
        parts = _parts(value)
        return NotImplemented if parts is None else (list, (), None, iter([id(value), *parts]))


def _parts(value: Any) -> list[Any] | None:
    """None for what pickles as it is."""
    if isinstance(value, Tensor):
        return [value.is_inference() or value._version]
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [value.tobytes() if value.nbytes <= _LARGEST_READ else None]
    if inspect.ismodule(value) or isinstance(value, logging.Logger):
        return []
    if inspect.isclass(value):
        file = getattr(sys.modules.get(value.__module__), "__file__", None)
        if value.__module__ in sys.stdlib_module_names or str(file).startswith(_LIBRARIES):
            return None
        members = (v for k, v in vars(value).items() if k[0] != "_" or inspect.isfunction(v))
        return [*value.__bases__, *(_unwrapped(each) for each in members)]
    if inspect.isfunction(value):
        if value.__code__.co_filename.startswith(_LIBRARIES) and "<" not in value.__qualname__:
            return None
        named = [value.__globals__.get(name) for name in _names(value.__code__)]
        return [
            *named,
            *(cell.cell_contents for cell in value.__closure__ or ()),
            value.__defaults__,
        ]
    return None


def _unwrapped(member: Any) -> Any:
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    return getattr(member, "fget", None) if inspect.isdatadescriptor(member) else member


def _names(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]
