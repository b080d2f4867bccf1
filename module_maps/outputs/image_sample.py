"""The report, and samples.png: `count` images from the model's `generate(count)`, in [0, 1]."""

import math
from typing import Any

from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from module_maps.outputs._page import with_report
from module_maps.outputs._pictures import png
from trainer import BaseTrainer, OptsError

NAME = "samples.png"


def check_output(self: BaseTrainer) -> None:
    if not hasattr(self.model, "generate"):
        raise OptsError("image_sample needs a model with generate(count), such as dcgan")


def assembleAllOutputs(self: BaseTrainer, *, count: PositiveInt = 64) -> dict[str, Any]:
    model: Any = self.model
    with self.evaluating():
        images = self.call_model(model.generate, count)
    if self.rank == 0:
        (self.folder / NAME).write_bytes(png(_tiled(images.float().cpu())))
    return with_report(self, {**BaseTrainer.assembleAllOutputs(self), "samples": NAME})


def _tiled(images: Tensor) -> Tensor:
    """One picture of (3, height, width)."""
    columns = math.ceil(math.sqrt(len(images)))
    coloured = images[:, :3] if images.shape[1] >= 3 else images[:, :1].expand(-1, 3, -1, -1)
    framed = functional.pad(coloured, (1, 1, 1, 1, 0, 0, 0, -len(images) % columns), value=1)
    rows = framed.unflatten(0, (-1, columns)).permute(2, 0, 3, 1, 4)
    return rows.flatten(3, 4).flatten(1, 2)
