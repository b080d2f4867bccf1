"""The examples of docs/stages.md run as they are printed."""

import re

import pytest

from tests.support import ROOT, write
from trainer import get_trainer


@pytest.fixture(autouse=True)
def examples():
    page = (ROOT / "docs/stages.md").read_text(encoding="utf-8")
    for text, name in re.findall(r"```\w+\n(# (\w+\.\w+).*?)```", page, re.DOTALL):
        write(name, text)


def metrics(*overrides):
    shorter = ["output=summary", "input.size=128", "distributed.num_gpus=0"]
    return get_trainer("line.yaml", [*shorter, *overrides]).run()["metrics"]


def test_the_line_is_learnt_with_the_meter_schedule_and_transform():
    found = metrics("output.meters=[worst.py]", "update.schedule=linear.py", "override=jitter.py")
    assert found["test_loss"] < found["test_worst"] ** 2 < 1
    assert found["lr"] == pytest.approx(0.1 / 20)


def test_the_gan_logs_both_losses():
    found = metrics("model=gan.py", "optimizer=gan.py", "override=no_test")
    assert set(found) == {"train_critic_loss", "train_maker_loss", "lr", "lr_maker"}


def test_the_contrastive_loss_falls():
    write(
        "views.py",
        """
        import torch

        def get_input_dataset(self, split, *, size: int):
            x = torch.randn(size, 3)
            return torch.utils.data.TensorDataset(x, x)
        """,
    )
    found = metrics("input=views.py", "forward=pairs.py")
    assert found["test_loss"] < 3.4  # ln 32 is 3.47.
