"""The checksum by which a resumed run notices other data."""

from pathlib import Path

import numpy as np
import pytest
import torch

from tests.engine.kit import Drawn
from trainer.engine.fingerprint import fingerprint


def holding(value):
    dataset = Drawn(2, None)
    dataset.value = value
    return fingerprint(dataset)


@pytest.mark.parametrize(
    "make",
    [
        lambda n: torch.tensor([0, n]),
        lambda n: torch.tensor([0, 1, n]).unfold(0, 2, 1),
        lambda n: torch.sparse_coo_tensor([[n], [0]], [1.0], (10**7, 10**7), check_invariants=True),
        lambda n: torch.tensor([[0, 0], [n, 0]])[-1:, 0],
        lambda n: torch.tensor([n * 1j]).conj(),
        lambda n: torch.empty(n, device="meta"),
        lambda n: np.array([0, n]),
        lambda n: [("a.png", 0), ("b.png", n)],
        lambda n: [Path("/data/a.png"), Path(f"/data/{n}.png")],
        lambda n: {"x": torch.tensor([0, n])},
        lambda n: "text " * 1000 + str(n),
    ],
)
def test_a_change_in_what_a_data_set_holds_is_noticed(make):
    assert holding(make(1)) == holding(make(1)) != holding(make(2))


def test_a_folder_that_moved_is_no_change():
    assert holding("/old") == holding("/new")
    assert holding(["/old/a.png", "/old/b.png"]) == holding(["/new/a.png", "/new/b.png"])
