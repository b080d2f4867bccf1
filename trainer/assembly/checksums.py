"""Checksums of the user's own code, by which a run folder notices that it was edited."""

import hashlib
import inspect
import site
import sysconfig
from pathlib import Path
from typing import Any

from trainer.assembly.built_in import PACKAGE
from trainer.assembly.lookup import defining_file
from trainer.assembly.maps import members
from trainer.assembly.resolve import Resolution
from trainer.assembly.siblings import with_siblings
from trainer.engine.code_names import names_in

_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


def source_checksums(resolution: Resolution) -> dict[str, str]:
    files = set(resolution.finder.imports.source_files())
    sources = {"the base class": _sources(resolution.base, set())}
    for found in resolution.found:
        file = defining_file(found.value)
        if file is not None and not is_users(file, found.value):
            continue
        if file is not None and inspect.ismodule(found.value):
            files.add(file)
        elif file not in files:
            # Defined in a script or a notebook, most of which has nothing to do with this run.
            sources[str(found.reference.without_preset)] = _sources(found.value, set())
    files = with_siblings(files, resolution.finder.imports.folders)
    sources.update((str(file), file.read_bytes()) for file in sorted(files))
    return {name: hashlib.sha256(source).hexdigest() for name, source in sources.items()}


def is_users(file: Path, value: Any) -> bool:
    module = value.__name__ if inspect.ismodule(value) else value.__module__
    is_installed = any(file.is_relative_to(folder) for folder in _INSTALLED)
    return not is_installed and not (module or "").startswith((f"{PACKAGE}.", "trainer."))


def _sources(value: Any, seen: set[int]) -> bytes:
    """With those of the user's functions and classes that it names, or inherits from."""
    value = getattr(value, "__func__", value)
    if id(value) in seen:
        return b""
    seen.add(id(value))
    if inspect.isfunction(value):
        named = [value.__globals__.get(name) for name in names_in(value.__code__)]
        return _source(value) + b"".join(_sources(each, seen) for each in named if _is_own(each))
    if inspect.isclass(value):
        parts = [*vars(value).values(), *value.__bases__] if _is_own(value) else []
    else:
        parts = list(members(value).values())
    return b"".join(_sources(part, seen) for part in parts if _is_own(part))


def _is_own(value: Any) -> bool:
    value = value.__func__ if isinstance(value, staticmethod | classmethod) else value
    if not (inspect.isfunction(value) or inspect.isclass(value)):
        return False
    file = defining_file(value)
    if file is None:  # In a notebook, or else compiled.
        return inspect.isfunction(value) or value.__module__ == "__main__"
    return is_users(file, value)


def _source(function: Any) -> bytes:
    try:
        return inspect.getsource(function).encode()
    except OSError:  # Typed at a prompt.
        code = function.__code__
        constants = [item for item in code.co_consts if isinstance(item, str | int | float)]
        return code.co_code + repr((constants, code.co_names)).encode()
