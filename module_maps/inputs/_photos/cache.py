"""Decodes photos once, into a file that is mapped into memory and so may be larger than it."""

import fcntl
import hashlib
import logging
import math
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor

from module_maps._preprocessing import Preprocessing
from module_maps.inputs._photos.decoding import decode
from trainer import DataError

#: Each thread holds a photo at its full size, and results wait in memory for their chunk.
_MOST_THREADS, _CHUNK = 16, 256
_MOST_NAMED = 10
_WORTH_A_NOTICE = 1000


def checksums_of(files: Sequence[Path]) -> list[bytes]:
    def checksum(file: Path) -> bytes:
        try:
            return hashlib.sha256(file.read_bytes()).digest()
        except OSError as error:
            raise DataError(f"{file}: {error.strerror}") from None

    return list(_for_each(checksum, files))


def decoded(
    files: Sequence[Path], checksums: Sequence[bytes], how: Preprocessing, keep_in: Path | None
) -> Tensor:
    """Bytes of shape (files, 3, *how.uncropped_size).

    The ranks of a host all open one file, and the first to lock it fills it. Unless it is to be
    kept, it then loses its name, so that its space is freed however the run ends.
    """
    shape = (len(files), 3, *how.uncropped_size)
    # Another host's removing the file would take it from under this one's mapping.
    owner = "" if keep_in else platform.node()
    key = hashlib.sha256(b"".join([f"{owner}{how}".encode(), *checksums])).hexdigest()[:32]
    # Not the temporary folder, which is often in memory.
    path = (keep_in or Path(torch.hub.get_dir(), "modmap")) / f"{key}.pixels"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b") as cache:
            fcntl.flock(cache, fcntl.LOCK_EX)
            pixels = None
            try:
                if os.fstat(cache.fileno()).st_size != math.prod(shape):
                    _fill(cache, files, how)
                pixels = np.memmap(cache, np.uint8, "r+", shape=shape)
            finally:
                if pixels is None or keep_in is None:
                    path.unlink(missing_ok=True)
                fcntl.flock(cache, fcntl.LOCK_UN)  # The mapping would hold it otherwise.
    except OSError as error:
        raise DataError(
            f"can't keep {math.prod(shape) / 1e6:,.0f} MB of decoded images in {path.parent}: "
            f"{error.strerror}. Name another folder with input.cache=FOLDER"
        ) from None
    return torch.from_numpy(pixels)


def _fill(cache: BinaryIO, files: Sequence[Path], how: Preprocessing) -> None:
    if len(files) >= _WORTH_A_NOTICE:
        logging.getLogger("modmap").info("Decoding %s images.", f"{len(files):,}")
    cache.truncate(0)
    for pixels in _for_each(lambda file: decode(file, how), files):
        cache.write(pixels)
    cache.flush()


def _for_each(read: Callable[[Path], Any], files: Sequence[Path]) -> Iterator[Any]:
    """In order, on threads. It goes on after a bad file, so that one error names them all."""
    problems = []
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        for start in range(0, len(files), _CHUNK):
            for result in [pool.submit(read, file) for file in files[start : start + _CHUNK]]:
                try:
                    yield result.result()
                except DataError as error:
                    problems.append(f"  {error}")
    if problems:
        more = ["  ..."] if len(problems) > _MOST_NAMED else []
        heading = f"can't read {len(problems)} image(s):"
        raise DataError("\n".join([heading, *problems[:_MOST_NAMED], *more]))
