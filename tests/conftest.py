import logging
import os
from multiprocessing import forkserver

import pytest

from tests.forks import skip_fsync
from trainer import MODULE_MAPS, registry


@pytest.fixture(autouse=True, scope="session")
def own_cache_and_no_waiting_for_the_disk(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MODMAP_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))
        patch.setattr(os, "fsync", skip_fsync)
        yield


@pytest.fixture(autouse=True, scope="session")
def fork_server():
    """Before any test's directory, whose trainer.py it might import in the package's place."""
    forkserver.ensure_running()


@pytest.fixture(autouse=True)
def own_directory_and_maps(tmp_path, monkeypatch):
    """Each test works in a new directory, and what it registers goes with it."""
    monkeypatch.chdir(tmp_path)
    registered, decorated = list(MODULE_MAPS), dict(registry.entries)
    yield
    MODULE_MAPS[:] = registered
    registry.entries.clear()
    registry.entries.update(decorated)


@pytest.fixture(autouse=True)
def own_log():
    """A command that is run in this process sends the log to the terminal."""
    log = logging.getLogger("modmap")
    handlers, propagate, level = log.handlers, log.propagate, log.level
    yield
    log.handlers, log.propagate = handlers, propagate
    log.setLevel(level)
