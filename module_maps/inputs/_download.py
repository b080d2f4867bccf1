"""Fetches a public data file into torch's cache, once."""

import logging
import socket
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit

import torch
from filelock import FileLock

from trainer import DataError

_TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str


def fetch(download: Download, local_option: str) -> Path:
    """`local_option` is how the user would point at a copy instead."""
    folder = Path(torch.hub.get_dir(), "modmap", download.sha256[:16])
    file = folder / Path(urlsplit(download.url).path).name
    if file.is_file():
        return file
    usual_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)  # torch's download has no limit of its own.
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):  # Every rank asks at once.
            if not file.is_file():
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
