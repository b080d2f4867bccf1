"""A model's weights: `model.safetensors`, and whatever `model.init_from` names."""

import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from trainer.distributed.shards import local_part
from trainer.errors import CheckpointError
from trainer.store.checkpoint import MANIFEST, Checkpoint, verify
from trainer.store.codec import Encoder, decode
from trainer.store.files import checksum, replacing
from trainer.store.record import RECORD, RESULT, read_record
from trainer.store.shelf import newest_sound
from trainer.store.tensor_files import write_tensors

NAME = "model.safetensors"


def write_weights(folder: Path, state: dict[str, Any]) -> None:
    """A tied weight is stored under each of its names, so that a strict load finds them all."""
    encoder = Encoder()
    tree = encoder.encode(dict(state))
    # A module's extra state needn't be a tensor.
    is_tensors = all(isinstance(value, Tensor) for value in state.values())
    tensors = {k: v.clone(memory_format=torch.contiguous_format) for k, v in encoder.whole.items()}
    try:
        with replacing(folder / NAME) as partial:
            write_tensors(partial, tensors, **({} if is_tensors else {"state": json.dumps(tree)}))
    except (OSError, SafetensorError) as error:
        raise CheckpointError(f"can't write {folder / NAME}: {error}") from None


def read_weights(path: Path) -> dict[str, Any]:
    """From a run folder, a checkpoint, a safetensors file or a `torch.save`d state dict."""
    if (path / RECORD).is_file():
        return _from_run(path)
    if (path / MANIFEST).is_file():
        verify(path)
        return Checkpoint(path).read("model")
    if not path.is_file():
        what = "is neither a run nor a checkpoint" if path.exists() else "doesn't exist"
        raise CheckpointError(f"{path} {what}")
    try:
        if path.suffix.lower() != ".safetensors":
            return _as_state(torch.load(path, map_location="cpu", weights_only=True), path)
        file: Any = safe_open(path, "pt")
        if tree := (file.metadata() or {}).get("state"):
            return decode(json.loads(tree), lambda entry, _: file.get_tensor(entry["key"]))
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, OSError, KeyError):
        raise CheckpointError(
            f"{path} is damaged, or is neither a safetensors file nor a state dict of tensors"
        ) from None


def load_weights(model: nn.Module, path: Path) -> None:
    """Strictly, except that a tied weight may be stored under just one of its names."""
    state, own = read_weights(path), model.state_dict(keep_vars=True)
    stored = {id(own[name]): value for name, value in state.items() if name in own}
    state = {name: stored[id(value)] for name, value in own.items() if id(value) in stored} | state
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        details = str(error).partition("\n")[2].replace("\t", "  ")
        raise CheckpointError(
            f"the weights in {path} don't fit the model:\n{details[:1500]}"
        ) from None


@torch.no_grad()
def count_broken(model: nn.Module) -> int:
    """The parameters that hold NaN or infinity, as an update can leave from finite gradients."""
    parts = [local_part(p) for p in model.parameters() if p.requires_grad]
    sums = [part.sum() for part in parts]  # Far faster than isfinite, which settles the suspects.
    suspects = (part for part, total in zip(parts, sums, strict=True) if not total.isfinite())
    return sum(not part.isfinite().all() for part in suspects)


def _from_run(folder: Path) -> dict[str, Any]:
    file, expected = folder / NAME, read_record(folder).weights_checksum
    if (folder / RESULT).is_file() and file.is_file():
        if expected is not None and checksum(file) != expected:
            raise CheckpointError(f"{file} is damaged: it doesn't match its checksum")
        return read_weights(file)
    newest, _ = newest_sound(folder)
    if newest is None:
        raise CheckpointError(f"the run in {folder} has saved no weights")
    return Checkpoint(newest).read("model")


def _as_state(content: Any, path: Path) -> dict[str, Any]:
    if not isinstance(content, Mapping):
        raise CheckpointError(f"{path} holds a {type(content).__name__}, not a state dict")
    return dict(content)
