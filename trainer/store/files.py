"""Writes that a crash can't leave half done, and checksums."""

import hashlib
import itertools
import json
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from trainer.errors import CheckpointError

#: The folder, in a run folder, that holds a file until it is whole.
PARTIAL = ".partial"


@contextmanager
def reporting_faults(action: str, file: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        reason = getattr(error, "strerror", None) or error
        raise CheckpointError(f"can't {action} {file}: {reason}") from None


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """A path to write to, which becomes `file` once it is whole and on disk."""
    # In a folder, so that a library's own temporary files are cleared too, after a kill.
    partial = file.parent / PARTIAL / file.name
    try:
        with reporting_faults("write", file):
            partial.parent.mkdir(exist_ok=True)
            yield partial
            sync(partial)
            partial.replace(file)
            sync(file.parent)
    finally:
        shutil.rmtree(partial.parent, ignore_errors=True)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_json(file: Path, content: Any) -> None:
    with replacing(file) as partial:
        partial.write_text(json.dumps(content, indent=2) + "\n")


def strict_json(value: Any) -> Any:
    """`value` with null for NaN and infinity, which other programs' JSON readers refuse."""
    if isinstance(value, dict):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(strict_json, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def checksum(file: Path) -> str:
    with reporting_faults("read", file), file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def digest(content: Any) -> str:
    """Of plain data, however its JSON is laid out."""
    as_read = json.loads(json.dumps(content))  # Keys become text, which sorts otherwise.
    return hashlib.sha256(json.dumps(as_read, sort_keys=True).encode()).hexdigest()


def move_aside(folder: Path) -> Path:
    """Leaves an empty folder in its place, and gives where its contents now are."""
    real = folder.resolve()
    aside = free_name(real.with_name(f"{real.name}.old"))
    real.rename(aside)
    real.mkdir()
    return aside


def free_name(wanted: Path) -> Path:
    """`wanted`, or else the first of `wanted-2`, `wanted-3`, ... that doesn't exist."""
    numbered = (wanted.with_name(f"{wanted.name}-{number}") for number in itertools.count(2))
    return next(path for path in itertools.chain([wanted], numbered) if not os.path.lexists(path))
