"""A model's weights: `model.safetensors`, and whatever `model.init_from` names."""

import json
import pickle
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from trainer.errors import CheckpointError
from trainer.store.checkpoint import MANIFEST, Checkpoint, verify
from trainer.store.codec import Encoder, decode
from trainer.store.files import checksum, replacing
from trainer.store.names import named_like, plainly_named
from trainer.store.record import RECORD, RESULT, read_record
from trainer.store.shelf import Shelf, newest_sound
from trainer.store.tensor_files import open_tensors, write_tensors

NAME = "model.safetensors"

#: What the two readers raise on a file that isn't theirs.
_UNREADABLE = (
    SafetensorError,
    pickle.UnpicklingError,
    struct.error,
    RuntimeError,
    EOFError,
    OSError,
    LookupError,
    ValueError,
)


def write_weights(folder: Path, state: dict[str, Any]) -> None:
    """A tied weight is stored under each of its names, so that a strict load finds them all."""
    encoder = Encoder()
    tree = encoder.encode(plainly_named(state))
    # A module's extra state needn't be a tensor.
    is_tensors = all(isinstance(v, Tensor) and v.dtype != torch.complex128 for v in state.values())
    tensors = {k: v.clone(memory_format=torch.contiguous_format) for k, v in encoder.whole.items()}
    with replacing(folder / NAME) as partial:
        write_tensors(partial, tensors, **({} if is_tensors else {"state": json.dumps(tree)}))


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
        file = open_tensors(path)
        if tree := (file.metadata() or {}).get("state"):
            return decode(json.loads(tree), lambda entry, _: file.get_tensor(entry["key"]))
        names = file.keys()
        return {name: file.get_tensor(name) for name in names}
    except _UNREADABLE:
        raise CheckpointError(
            f"{path} is damaged, or is neither a safetensors file nor a state dict of tensors"
        ) from None


def load_weights(model: nn.Module, state: dict[str, Any], path: Path) -> None:
    """Strictly, except that a tied weight may be stored under just one of its names."""
    own = model.state_dict(keep_vars=True)
    state = named_like(own, state)
    stored = {id(own[name]): value for name, value in state.items() if name in own}
    for name, value in own.items():
        if id(value) in stored:
            state.setdefault(name, stored[id(value)])
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        details = str(error).partition("\n")[2].replace("\t", "  ")
        raise CheckpointError(
            f"the weights in {path} don't fit the model:\n{details[:1500]}"
        ) from None


def has_final_weights(folder: Path) -> bool:
    """Raises if they are there but damaged."""
    file, expected = folder / NAME, read_record(folder).weights_checksum
    if not ((folder / RESULT).is_file() and file.is_file()):
        return False
    if expected is not None and checksum(file) != expected:
        raise CheckpointError(
            f"{file} is damaged: it doesn't match its checksum. Delete {RESULT}, and the same "
            "command writes both again from the checkpoints."
        )
    return True


def _from_run(folder: Path) -> dict[str, Any]:
    if has_final_weights(folder):
        return read_weights(folder / NAME)
    newest, _ = newest_sound(folder)
    if newest is None:
        raise CheckpointError(f"the run in {folder} has saved no weights")
    checkpoint = Checkpoint(newest)
    best_step = checkpoint.manifest["best_step"]
    if (folder / RESULT).is_file() and best_step is not None:
        return read_weights(Shelf(folder).path(best_step))
    return checkpoint.read("model")


def _as_state(content: Any, path: Path) -> dict[str, Any]:
    if not (isinstance(content, Mapping) and all(isinstance(name, str) for name in content)):
        raise CheckpointError(f"{path} holds a {type(content).__name__}, not a state dict")
    return dict(content)
