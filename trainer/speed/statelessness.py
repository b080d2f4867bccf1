"""A checksum of all that loading a sample could change: the data set, and what its code names."""

import hashlib
import inspect
import logging
import pickle
import sys
import sysconfig
from types import SimpleNamespace
from typing import Any

import numpy as np
from torch import Generator, Tensor

from trainer.engine.code_names import names_in
from trainer.speed.copying import version_of
from trainer.speed.tracing import LeftOutError

_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<frozen")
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
        return [version_of(value)]
    if isinstance(value, Generator):
        return [value.get_state().numpy().tobytes()]
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [value.tobytes() if value.nbytes <= _LARGEST_READ else None]
    if inspect.ismodule(value) or isinstance(value, logging.Logger):
        return []
    if inspect.isclass(value):
        if not _is_users(sys.modules.get(value.__module__)):
            return None
        members = (
            member
            for name, member in vars(value).items()
            if not name.startswith(("__", "_abc_")) or inspect.isfunction(member)
        )
        return [*value.__bases__, *map(_unwrapped, members)]
    if inspect.isfunction(value):
        if value.__code__.co_filename.startswith(_LIBRARIES) and "<" not in value.__qualname__:
            return None
        names = names_in(value.__code__)
        named = [value.__globals__.get(name) for name in names]
        modules = [each for each in named if inspect.ismodule(each) and _is_users(each)]
        return [
            *named,
            *(vars(module).get(name) for module in modules for name in names),
            *(cell.cell_contents for cell in value.__closure__ or ()),
            *(value.__defaults__, value.__kwdefaults__, vars(value)),
        ]
    # It may leave an open file out of its pickle, but a forked worker would share that file.
    if inspect.isfunction(getattr(type(value), "__getstate__", None)) and hasattr(
        value, "__dict__"
    ):
        return [type(value), vars(value)] if _is_users(inspect.getmodule(type(value))) else None
    return None


def _is_users(module: Any) -> bool:
    is_standard = getattr(module, "__name__", "").partition(".")[0] in sys.stdlib_module_names
    return not is_standard and not str(getattr(module, "__file__", "")).startswith(_LIBRARIES)


def _unwrapped(member: Any) -> Any:
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    return getattr(member, "fget", None) if inspect.isdatadescriptor(member) else member
