"""Finds where a model's residual branches end, and hangs an operation on a layer's output."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from trainer import OptsError

_TORCHVISION_PARTS = ("conv1", "bn1", "conv2", "bn2", "downsample")


def residual_blocks(model: nn.Module) -> list[list[nn.Module]]:
    """For each block, the last layer of each of its branches.

    A block names them in `branch_ends`, is laid out as torchvision's ResNet blocks are, or is
    torch's own encoder layer with the batch first.
    """
    blocks = []
    for module in model.modules():
        names: Any = getattr(module, "branch_ends", None)
        if names is None and all(hasattr(module, part) for part in _TORCHVISION_PARTS):
            names = ["bn3" if hasattr(module, "bn3") else "bn2"]
        is_encoder = isinstance(module, nn.TransformerEncoderLayer) and module.self_attn.batch_first
        if names is None and is_encoder:
            names = ["dropout1", "dropout2"]
        if names:
            try:
                ends = [names] if isinstance(names, str) else names
                blocks.append([module.get_submodule(name) for name in ends])
            except AttributeError as error:
                raise OptsError(f"algorithms: a name in branch_ends is wrong: {error}") from None
    return blocks


class After:
    """A forward hook. The layer and its parameters keep their names."""

    supports_channels_last = True

    def __init__(self, operation: Callable[[Tensor], Tensor]) -> None:
        self._operation = operation

    def __call__(self, layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        return self._operation(output)
