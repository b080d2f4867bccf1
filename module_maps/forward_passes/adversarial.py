"""A GAN's discriminator loss, on batches that begin with real samples.

The model has `generate(count)`, and a `discriminator` that gives a logit for each sample.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from trainer import BaseTrainer, OptsError


def gen_forward_pass_builder_fun(
    self: BaseTrainer, model: Any, is_train: bool
) -> Callable[[Any], dict[str, Any]]:
    if not (hasattr(model, "generate") and hasattr(model, "discriminator")):
        raise OptsError("adversarial needs a model with generate and discriminator, such as dcgan")

    def forward(batch: Any) -> dict[str, Any]:
        real = batch[0] if isinstance(batch, list | tuple) else batch
        with torch.no_grad():
            fake = model.generate(len(real))
        on_real, on_fake = model.discriminator(real), model.discriminator(fake)
        return {
            "loss": functional.softplus(-on_real).mean() + functional.softplus(on_fake).mean(),
            "real_score": on_real.sigmoid().mean(),
            "fake_score": on_fake.sigmoid().mean(),
        }

    return forward
