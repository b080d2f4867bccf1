"""A pass that is repeated sees the batch as it was, though the forward pass changes it in place."""

import pytest
import torch

from tests.engine.kit import column, train


@pytest.mark.parametrize(
    "override", ["algorithms=[sam]", "optimizer=torch.optim:LBFGS", "runtime.precision=fp16"]
)
def test_a_forward_pass_may_change_its_batch(override):
    seen = []

    def forward(self, model, batch):
        seen.append(batch[0].mul_(2).item())
        return ((model.w.half() - batch[0].half()) ** 2).mean().to(torch.float32)

    train({"train": column(3)}, forward, override, global_batch_size=1)
    assert len(seen) > 1 and set(seen) == {6}
