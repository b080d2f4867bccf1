import math

import pytest

from tests.speed.kit import hurry


@pytest.fixture
def trials(monkeypatch, tmp_path):
    """Any run has trials, after three steps, and every candidate that passes its check wins."""
    monkeypatch.setenv("MODMAP_CACHE", str(tmp_path / "cache"))
    hurry(monkeypatch.setattr, least_gain=-math.inf)
