"""Fetches a public data file into torch's cache, once."""

import hashlib
import logging
import socket
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import torch
from filelock import FileLock
from pydantic import Field

from trainer import DataError

_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Download:
    url: str
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


def fetch(download: Download, local_option: str) -> Path:
    """`local_option` is how the user would point at a copy instead."""
    folder = Path(torch.hub.get_dir(), "modmap", download.sha256[:16])
    file = folder / Path(urlsplit(download.url).path).name
    if _is_intact(file, download):
        return file
    usual_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)  # torch's download has no limit of its own.
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):  # Every rank asks at once.
            if not _is_intact(file, download):
                logging.getLogger("modmap").info("Downloading %s", download.url)
                torch.hub.download_url_to_file(download.url, str(file), download.sha256, False)
    except (OSError, RuntimeError, ValueError, HTTPException) as error:
        raise DataError(
            f"can't download {download.url}: {getattr(error, 'reason', error)}\n"
            f"To use a local copy, add {local_option}"
        ) from None
    finally:
        socket.setdefaulttimeout(usual_timeout)
    return file


def _is_intact(file: Path, download: Download) -> bool:
    """A cached text that was cut off or edited would otherwise be trained on, unnoticed."""
    try:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest() == download.sha256
    except OSError:
        return False
