"""Writes a safetensors file."""

from pathlib import Path

from safetensors.torch import save_file
from torch import Tensor


def write_tensors(file: Path, tensors: dict[str, Tensor], **metadata: str) -> None:
    """The tensors must be contiguous, and share no memory."""
    file.touch()
    mode = file.stat().st_mode
    save_file(tensors, file, {"format": "pt", **metadata})
    file.chmod(mode)  # safetensors would leave it readable by its owner alone.
