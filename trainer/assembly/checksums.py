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

_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


def source_checksums(resolution: Resolution) -> dict[str, str]:
    files = set(resolution.finder.imports.source_files())
    sources = {}
    for found in resolution.found:
        file = defining_file(found.value)
        if file is not None and not _is_users(file, found.value):
            continue
        if file is not None and inspect.ismodule(found.value):
            files.add(file)
        elif file not in files:
            # Defined in a script or a notebook, most of which has nothing to do with this run.
            sources[str(found.reference.without_preset)] = _function_sources(found.value)
    files = with_siblings(files, resolution.finder.imports.folders)
    sources.update((str(file), file.read_bytes()) for file in sorted(files))
    return {name: hashlib.sha256(source).hexdigest() for name, source in sources.items()}


def _is_users(file: Path, value: Any) -> bool:
    module = value.__name__ if inspect.ismodule(value) else value.__module__
    is_installed = any(file.is_relative_to(folder) for folder in _INSTALLED)
    return not is_installed and not module.startswith(f"{PACKAGE}.")


def _function_sources(value: Any) -> bytes:
    if inspect.isfunction(value):
        try:
            return inspect.getsource(value).encode()
        except OSError:  # Typed at a prompt.
            constants = [item for item in value.__code__.co_consts if not inspect.iscode(item)]
            return value.__code__.co_code + repr(constants).encode()
    own = vars(value) if inspect.isclass(value) else members(value)
    return b"".join(_function_sources(item) for item in own.values() if inspect.isfunction(item))
