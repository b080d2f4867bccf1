import pytest
from torch import Tensor

from trainer.engine import gradients, tally


@pytest.fixture(params=["numbers", "tensors"])
def either_weight_path(request, monkeypatch):
    """On a GPU, losses and weights stay tensors. This makes the CPU take that path too."""

    def as_on_a_gpu(value):
        return value.detach().reshape(()).double() if isinstance(value, Tensor) else value

    if request.param == "tensors":
        monkeypatch.setattr(tally, "as_number", as_on_a_gpu)
        monkeypatch.setattr(gradients, "as_number", as_on_a_gpu)
