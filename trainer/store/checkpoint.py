"""One checkpoint on disk: its format, its checksums, and reading it back.

A part, such as the model, is `<part>.json` (see codec.py) with its tensors in
`<part>.safetensors`. Rank K's rows of the sharded tensors of every part are in
`shards-K.safetensors`. `manifest.json` has the format's version and each file's SHA-256.
"""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from trainer.distributed.shards import is_sharded, local_rows, shard_like
from trainer.errors import CheckpointError
from trainer.store.codec import decode
from trainer.store.files import checksum, digest
from trainer.store.tensor_files import open_tensors

FORMAT = 1
SHELF, MANIFEST = "checkpoints", "manifest.json"


class DamagedError(CheckpointError):
    """The files aren't those that were written."""


def list_checkpoints(run_folder: Path) -> list[Path]:
    """Newest first."""
    found = (run_folder / SHELF).glob("step-*")
    whole = [folder for folder in found if re.fullmatch(r"step-\d+", folder.name)]
    return sorted(whole, key=step_of, reverse=True)


def step_of(folder: Path) -> int:
    return int(folder.name.removeprefix("step-"))


def manifest_text(facts: dict[str, Any], checksums: dict[str, str]) -> str:
    content = {"format": FORMAT, **facts, "files": checksums}
    return json.dumps({**content, "checksum": digest(content)}, indent=1)


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version = manifest["format"]
        is_newer = version > FORMAT
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        raise DamagedError(f"{folder / MANIFEST} is missing or unreadable") from None
    expected = manifest.pop("checksum", None)
    # A checksum that fits this format shows that the version itself is what was damaged.
    if is_newer and expected != digest({**manifest, "format": FORMAT}):
        raise CheckpointError(
            f"{folder} has checkpoint format {version}, and this modmap reads formats up to "
            f"{FORMAT}. Upgrade modmap to open it."
        )
    if expected != digest(manifest):
        raise DamagedError(f"{folder / MANIFEST} doesn't match its checksum")
    return manifest


def verify(folder: Path) -> None:
    for name, expected in read_manifest(folder)["files"].items():
        file = folder / name
        if not file.is_file():
            raise DamagedError(f"{file} is missing")
        if checksum(file) != expected:
            raise DamagedError(f"{file} doesn't match its checksum")


@dataclass
class Checkpoint:
    """A checkpoint that has been verified."""

    folder: Path
    _open: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.manifest = read_manifest(self.folder)

    def read(self, part: str, like: Any = None, device: torch.device | None = None) -> Any:
        """Tensors are sharded like their counterparts in `like`. A GPU's go to `device`."""

        def read_tensor(entry: dict[str, Any], live: Any) -> Tensor:
            if is_sharded(live) and list(live.shape) == entry["shape"]:
                return shard_like(self._rows(part, entry, local_rows(live)), live)
            if entry["is_sharded"]:
                tensor = self._rows(part, entry, slice(0, entry["shape"][0]))
            else:  # Copied, since the file is mapped and will be deleted.
                tensor = self._file(part).get_tensor(entry["key"]).clone()
            if order := entry["dim_order"]:  # Kernels may round otherwise in another layout.
                tensor = torch.empty_permuted(tensor.shape, order, dtype=tensor.dtype).copy_(tensor)
            return tensor.to(device) if device is not None and entry["on_gpu"] else tensor

        return decode(json.loads((self.folder / f"{part}.json").read_bytes()), read_tensor, like)

    def _rows(self, part: str, entry: dict[str, Any], rows: slice) -> Tensor:
        if not entry["is_sharded"]:
            return self._file(part).get_tensor(entry["key"])[rows].clone()
        key, pieces, start = f"{family_of(part)}/{entry['key']}", [], 0
        for rank in range(self.manifest["ranks"]):
            piece = self._file(f"shards-{rank}").get_tensor(key)
            pieces.append(piece[max(0, rows.start - start) : max(0, rows.stop - start)])
            start += len(piece)
        return torch.cat(pieces)

    def _file(self, name: str) -> Any:
        if name not in self._open:
            self._open[name] = open_tensors(self.folder / f"{name}.safetensors")
        return self._open[name]


def family_of(part: str) -> str:
    """The parts `rank-0`, `rank-1` and so on hold rows of the same sharded tensors."""
    return part.partition("-")[0]
