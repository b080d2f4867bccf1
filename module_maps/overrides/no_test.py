"""Never scores the test split. A val split is still scored."""

from typing import Any

from trainer import BaseTrainer


def run_testing_net(self: BaseTrainer, split: str) -> dict[str, Any] | None:
    return None if split == "test" else self.replaced("run_testing_net")(split)
