"""Tensors as PNG files, without Pillow, which is an extra."""

import struct
import zlib
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from module_maps._preprocessing import Preprocessing

_THUMBNAIL_SIDE = 112


def png(image: Tensor) -> bytes:
    """Of shape (1 or 3, height, width), in [0, 1]."""
    channels, height, width = image.shape
    rows = (image.nan_to_num().clamp(0, 1) * 255).round().byte().permute(1, 2, 0).flatten(1)
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2 * (channels == 3), 0, 0, 0),
        b"IDAT" + zlib.compress(functional.pad(rows, (1, 0)).numpy().tobytes()),  # 0: no filter.
        b"IEND",
    )
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def is_picture(inputs: Any) -> bool:
    """Of one sample."""
    has_sides = isinstance(inputs, Tensor) and inputs.ndim == 3 and min(inputs.shape[1:]) >= 4
    return has_sides and len(inputs) in (1, 3)


def thumbnail(image: Tensor, data_spec: dict[str, Any]) -> bytes:
    """Of a model's input, with its normalisation undone."""
    image = image.float().cpu()
    if (how := Preprocessing.saved_in(data_spec)) is not None:
        mean, std = torch.tensor([how.mean, how.std])[:, :, None, None]
        image = image * std + mean
        image = image.flip(0) if how.is_bgr else image
    elif image.min() < 0 or image.max() > 1:
        image = (image - image.min()) / (image.max() - image.min())
    return png(shrunk(image, "area"))


def shrunk(image: Tensor, mode: str) -> Tensor:
    """To a thumbnail's size, if it is larger."""
    if (scale := _THUMBNAIL_SIDE / max(image.shape[1:])) >= 1:
        return image
    size = [max(1, round(side * scale)) for side in image.shape[1:]]
    return functional.interpolate(image[None], size, mode=mode)[0]
