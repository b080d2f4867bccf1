"""Finds and reads the files of MNIST's IDX format."""

import gzip
import math
import re
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trainer import DataError

_SPLIT_WORDS = {"train": "train", "val": "val|valid|validation", "test": "t10k|test"}
_GZIP_MAGIC, _UNSIGNED_BYTES = b"\x1f\x8b", b"\0\0\x08"
_PIECE_BYTES = 1 << 24


def find_file(files: Sequence[Path], split: str, content: str) -> Path | None:
    """The split's "images" or "labels". Of a file and its gzipped twin, the quicker to read."""
    pattern = rf"([^.].*[-_.])?({_SPLIT_WORDS[split]})[-_.]{content}[-_.]idx\d[-_.]ubyte(\.gz)?"
    found = sorted(file for file in files if re.fullmatch(pattern, file.name, re.IGNORECASE))
    if len({re.sub(r"[-_.]|gz$", "", file.name.lower()) for file in found}) > 1:
        names = ", ".join(file.name for file in found)
        raise DataError(f"{found[0].parent} has more than one file of {split} {content}: {names}")
    return found[0] if found else None


def read_shape(file: Path) -> tuple[int, ...]:
    with _opened(file) as (_, shape):
        return shape


def read_idx(file: Path) -> Tensor:
    with _opened(file) as (stream, shape):
        wanted, content = math.prod(shape), bytearray()
        # In pieces, so that a wrong header can't ask for more memory than the file fills.
        while len(content) <= wanted and (piece := stream.read(_PIECE_BYTES)):
            content += piece
    if len(content) != wanted:
        fault = "is cut off" if len(content) < wanted else "is longer than it should be"
        raise DataError(f"{file} {fault}: its header promises {' x '.join(map(str, shape))} bytes")
    return torch.from_numpy(np.frombuffer(content, np.uint8).reshape(shape))


@contextmanager
def _opened(file: Path) -> Iterator[tuple[BufferedIOBase, tuple[int, ...]]]:
    """The stream after the header, and the shape that the header gives."""
    try:
        with file.open("rb") as raw:
            # By content: browsers often unpack a download and leave its name.
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw
            header = stream.read(4)
            if len(header) < 4 or not header.startswith(_UNSIGNED_BYTES) or not header[3]:
                raise DataError(f"{file} is not an IDX file of unsigned bytes")
            yield stream, struct.unpack(f">{header[3]}I", stream.read(4 * header[3]))
    except (EOFError, struct.error):
        raise DataError(f"{file} is cut off") from None
    except (OSError, zlib.error) as error:
        raise DataError(f"can't read {file}: {getattr(error, 'strerror', None) or error}") from None
