"""Writes checkpoints; large ones from a copy, in the background, while training goes on."""

import json
import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch import Tensor

from trainer.distributed.ranks import Ranks
from trainer.errors import CheckpointError
from trainer.store.checkpoint import MANIFEST, family_of, manifest_text
from trainer.store.codec import Encoder
from trainer.store.files import checksum, sync
from trainer.store.shelf import Shelf
from trainer.store.tensor_files import write_tensors

#: Below this, writing takes about as long as the copy that would hide it.
_BACKGROUND_BYTES = 16 << 20
_HUGE_BYTES = 4 << 20

Files = dict[str, str | dict[str, Tensor]]


class Writer:
    def __init__(self, shelf: Shelf, keep: int, ranks: Ranks) -> None:
        self._shelf, self._keep, self._ranks = shelf, keep, ranks
        self._writing_ranks = ranks.with_own_group()
        self._thread = ThreadPoolExecutor(1, "modmap-checkpoint")
        self._pending: Future[None] | None = None
        #: Kept between checkpoints: copying into new memory takes several times as long.
        self._copies: dict[tuple[str, str], Tensor] = {}

    def save(self, step: int, parts: dict[str, Any], facts: dict[str, Any]) -> None:
        """Every rank must call this. Rank 0 writes the parts that aren't named for a rank."""
        self.wait()
        files = self._copied(self._files(parts))
        (size,) = self._ranks.total([sum(copy.nbytes for copy in self._copies.values())])
        facts = {"step": step, "ranks": self._ranks.world_size, **facts}
        self._pending = self._thread.submit(self._write, step, files, facts)
        if size < _BACKGROUND_BYTES:
            self.wait()

    def wait(self) -> None:
        """Until the last checkpoint is on disk. Raises if it couldn't be written."""
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()

    def close(self) -> None:
        """A run that fails must not let go of its folder while a checkpoint is being written."""
        self._thread.shutdown()
        self._copies = {}

    def has_failed(self) -> bool:
        return (
            self._pending is not None and self._pending.done() and bool(self._pending.exception())
        )

    def _files(self, parts: dict[str, Any]) -> Files:
        files: Files = {}
        shards: dict[str, Tensor] = {}
        for part, state in parts.items():
            encoder = Encoder()
            tree = encoder.encode(state)
            shards |= {f"{family_of(part)}/{key}": rows for key, rows in encoder.parts.items()}
            if self._ranks.rank == 0 or family_of(part) != part:
                files[f"{part}.json"] = json.dumps(tree)
                files |= {f"{part}.safetensors": encoder.whole} if encoder.whole else {}
        return files | ({f"shards-{self._ranks.rank}.safetensors": shards} if shards else {})

    def _copied(self, files: Files) -> Files:
        spare, self._copies = self._copies, {}

        def copy(name: str, key: str, tensor: Tensor) -> Tensor:
            room = spare.pop((name, key), None)
            if room is None or (room.shape, room.dtype) != (tensor.shape, tensor.dtype):
                room = _room_for(tensor)
            self._copies[name, key] = room.copy_(tensor)
            return room

        return {
            name: held if isinstance(held, str) else {k: copy(name, k, t) for k, t in held.items()}
            for name, held in files.items()
        }

    def _write(self, step: int, files: Files, facts: dict[str, Any]) -> None:
        folder, ranks = self._shelf.unfinished(step), self._writing_ranks

        def commit() -> None:
            faults = [each for each in written if isinstance(each, str)]
            try:
                if not faults:
                    checksums = {k: v for each in written for k, v in dict(each).items()}
                    _write_files(folder, {MANIFEST: manifest_text(facts, checksums)})
                    return self._shelf.add(step, self._keep)
            except OSError as error:
                faults.append(str(error))
            shutil.rmtree(folder, ignore_errors=True)
            raise CheckpointError(
                f"can't write the checkpoint {self._shelf.path(step)}: {faults[0]}. "
                "Earlier checkpoints are intact, and the same command goes on from the newest."
            )

        outcome: Any
        try:
            outcome = _write_files(folder, files)
        except (OSError, SafetensorError) as error:
            outcome = str(error)
        written: list[Any] = ranks.everyones(outcome)
        ranks.from_first(commit)


def _room_for(tensor: Tensor) -> Tensor:
    """numpy asks the kernel for huge pages, which are far quicker to touch for the first time."""
    if tensor.nbytes < _HUGE_BYTES:
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    return torch.from_numpy(np.empty(tensor.nbytes, np.uint8)).view(tensor.dtype).view(tensor.shape)


def _write_files(folder: Path, files: Files) -> dict[str, str]:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        if isinstance(content, str):
            (folder / name).write_text(content)
        else:
            write_tensors(folder / name, content)
        sync(folder / name)
    return {name: checksum(folder / name) for name in files}
