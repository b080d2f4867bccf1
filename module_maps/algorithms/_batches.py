"""What algorithms need a batch to be."""

from typing import Any

from torch import Tensor

from trainer import Algorithm


def inputs_and_rest(algorithm: Algorithm, batch: Any, images: bool) -> tuple[Tensor, list[Any]]:
    """The batch's first item, which must be real numbers, and the others."""
    inputs = batch[0] if isinstance(batch, list | tuple) and batch else None
    if not (isinstance(inputs, Tensor) and inputs.is_floating_point()) or (
        images and inputs.ndim != 4
    ):
        wanted = "images of shape (batch, channels, height, width)" if images else "real numbers"
        raise algorithm.refusal(
            f"it needs batches that begin with {wanted}; got {described(batch)}"
        )
    return inputs, list(batch[1:])


def like(batch: Any, *items: Any) -> Any:
    """`items` in the batch's own kind of sequence."""
    return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)


def refuse_spatial_targets(algorithm: Algorithm, images: Tensor, rest: list[Any]) -> None:
    if any(
        isinstance(item, Tensor) and item.shape[-2:] == images.shape[-2:] and item.ndim > 2
        for item in rest
    ):
        raise algorithm.refusal("the targets are images too, and would no longer line up")


def described(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype} of shape {tuple(value.shape)}"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(described, value[:4]))})"
    return f"a {type(value).__name__}"
