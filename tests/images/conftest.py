import pytest


@pytest.fixture(autouse=True)
def own_torch_home(tmp_path, monkeypatch):
    """Where photos are decoded to."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
