"""A folder of token shards: flat files of little-endian ids, and a list of them in tokens.json."""

import bisect
import hashlib
import itertools
import json
import mmap
import os
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, NonNegativeInt, PositiveInt, ValidationError

from trainer import DataError, OptsError, json_mistake, read_text

MANIFEST = "tokens.json"
_DTYPES: dict[str, np.dtype] = {"uint16": np.dtype("<u2"), "uint32": np.dtype("<u4")}


class Manifest(BaseModel):
    tokenizer: str
    vocab_size: PositiveInt
    end_token_id: NonNegativeInt
    dtype: Literal["uint16", "uint32"]
    #: Each file's count of tokens, in order.
    shards: dict[str, NonNegativeInt]
    #: Of all the tokens, as they were written.
    sha256: str = ""


class Shards:
    """All the tokens as one sequence."""

    def __init__(self, folder: Path) -> None:
        self.manifest = _read_manifest(folder)
        self._dtype = _DTYPES[self.manifest.dtype]
        self._files = [folder / name for name in self.manifest.shards]
        self._starts = [0, *itertools.accumulate(self.manifest.shards.values())]
        for name, count in self.manifest.shards.items():
            wanted = count * self._dtype.itemsize
            if (size := (folder / name).stat().st_size) != wanted:
                raise DataError(
                    f"{folder / name} has {size:,} bytes, but {MANIFEST} gives it {count:,} "
                    f"tokens, which are {wanted:,}. Copy or make the shards again."
                )

    def __len__(self) -> int:
        return self._starts[-1]

    def read(self, start: int, stop: int) -> np.ndarray:
        parts = []
        while start < stop:
            shard = bisect.bisect_right(self._starts, start) - 1
            first, end = self._starts[shard], min(stop, self._starts[shard + 1])
            size = self._dtype.itemsize
            parts.append(_copied(self._files[shard], (start - first) * size, (end - first) * size))
            start = end
        return np.frombuffer(b"".join(parts), self._dtype).astype(np.int64)


def _copied(path: Path, start: int, stop: int) -> bytes:
    """Maps only that stretch, and only to copy it: a lasting map would keep every page that was
    ever read resident, and its file open."""
    edge = start - start % mmap.ALLOCATIONGRANULARITY
    try:
        with (
            path.open("rb", buffering=0) as file,
            mmap.mmap(file.fileno(), stop - edge, access=mmap.ACCESS_READ, offset=edge) as mapped,
        ):
            # Or the system would read megabytes around each window.
            mapped.madvise(mmap.MADV_RANDOM)
            mapped.madvise(mmap.MADV_WILLNEED)
            return mapped[start - edge :]
    except (OSError, ValueError) as error:
        raise DataError(f"can't read {path}: {error}") from None


def _read_manifest(folder: Path) -> Manifest:
    file = folder / MANIFEST
    if not file.is_file():
        raise DataError(
            f"{folder} is no folder with a {MANIFEST}. Make one with: "
            "modmap tokenize FILES... --tokenizer NAME --to FOLDER"
        )
    try:
        return Manifest.model_validate(json.loads(read_text(file)))
    except json.JSONDecodeError as error:
        line, cause = json_mistake(error)
        raise DataError(f"{file}, line {line}: {cause}") from None
    except ValidationError as error:
        first = error.errors()[0]
        raise DataError(": ".join(map(str, [file, *first["loc"], first["msg"]]))) from None


def write_shards(
    runs: Iterable[list[int]], folder: Path, name: str, tokenizer: Any, shard_tokens: int
) -> Manifest:
    """The folder gets its name only once it is whole."""
    manifest = Manifest(
        tokenizer=name,
        vocab_size=len(tokenizer),
        end_token_id=tokenizer.eos_token_id,
        dtype="uint16" if len(tokenizer) <= 1 << 16 else "uint32",
        shards={},
    )
    final = folder.resolve()
    partial = final.with_name(f"{final.name}.partial-{uuid.uuid4().hex[:8]}")
    try:
        partial.mkdir(parents=True)
        _fill(partial, runs, manifest, shard_tokens)
        (partial / MANIFEST).write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
        for file in partial.iterdir():
            with file.open("rb") as opened:
                os.fsync(opened.fileno())
        partial.rename(final)  # Fails if the folder has been filled meanwhile.
    except OSError as error:
        raise DataError(f"can't write {folder}: {error.strerror}") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return manifest


def check_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OptsError(f"{folder} exists already: remove it, or name another folder")


def _fill(folder: Path, runs: Iterable[list[int]], manifest: Manifest, shard_tokens: int) -> None:
    digest, written = hashlib.sha256(), 0
    for run in runs:
        tokens = np.array(run, _DTYPES[manifest.dtype])
        digest.update(tokens.tobytes())
        while len(tokens):
            shard, held = divmod(written, shard_tokens)
            name, part = f"shard-{shard:05}.bin", tokens[: shard_tokens - held]
            with (folder / name).open("ab") as file:
                file.write(part.tobytes())
            manifest.shards[name] = held + len(part)
            tokens, written = tokens[len(part) :], written + len(part)
    manifest.sha256 = digest.hexdigest()
