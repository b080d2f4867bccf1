"""Silence for work that is done on the side, and of which the log's words would mislead."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet_log(name: str = "modmap", least: int = logging.ERROR) -> Iterator[None]:
    log = logging.getLogger(name)
    level = log.level
    log.setLevel(least)
    try:
        yield
    finally:
        log.setLevel(level)
