"""Writes and opens safetensors files."""

from pathlib import Path
from typing import Any

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor


def write_tensors(file: Path, tensors: dict[str, Tensor], **metadata: str) -> None:
    """The tensors must be contiguous, and share no memory."""
    file.touch()
    mode = file.stat().st_mode
    save_file(tensors, file, {"format": "pt", **metadata})
    file.chmod(mode)  # safetensors would leave it readable by its owner alone.


def open_tensors(file: Path) -> Any:
    """Mapped into memory, so that reading some rows of a tensor reads no others."""
    # By descriptor: safetensors refuses a path that isn't UTF-8, such as `é` under Latin-1.
    with file.open("rb") as opened:
        return safe_open(f"/dev/fd/{opened.fileno()}", "pt")
