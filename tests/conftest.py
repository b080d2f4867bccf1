import pytest

from trainer import MODULE_MAPS


@pytest.fixture(autouse=True)
def own_directory_and_maps(tmp_path, monkeypatch):
    """Each test works in a new directory, and what it registers goes with it."""
    monkeypatch.chdir(tmp_path)
    registered = list(MODULE_MAPS)
    yield
    MODULE_MAPS[:] = registered
