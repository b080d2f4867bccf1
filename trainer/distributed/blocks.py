"""A model's repeated blocks: the units of sharding and of activation checkpointing."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext

from torch import nn
from torch.utils.checkpoint import checkpoint

from trainer.errors import OptsError


def find_blocks(model: nn.Module) -> dict[str, nn.Module]:
    """The members of the outermost lists of modules, less those that share a parameter.

    The single layers of an nn.Sequential count only if it is the whole model: otherwise it is a
    stem or a head, which is small and may be used on only some samples.
    """
    uses = Counter(id(p) for _, p in model.named_parameters(remove_duplicate=False))

    def search(module: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
        is_list = isinstance(module, nn.ModuleList | nn.Sequential)
        is_part = isinstance(module, nn.Sequential) and len(list(module.parameters())) < len(uses)
        for name, child in module.named_children():
            if is_part and not list(child.children()):
                continue
            own = Counter(id(p) for _, p in child.named_parameters(remove_duplicate=False))
            is_callable = type(child).forward is not nn.Module.forward
            if is_list and is_callable and own and all(uses[key] == own[key] for key in own):
                yield prefix + name, child
            else:
                yield from search(child, f"{prefix}{name}.")

    return dict(search(model, ""))


def recompute_activations(model: nn.Module) -> None:
    """Keep only each block's input for the backward pass, which runs the block again."""
    blocks = find_blocks(model)
    if not blocks:
        raise OptsError(
            "distributed.activation_checkpointing: the model has no blocks to recompute, "
            "which are the members of an nn.ModuleList or nn.Sequential"
        )
    for block in blocks.values():
        contexts = functools.partial(_contexts, block)
        block.forward = functools.partial(
            checkpoint, block.forward, use_reentrant=False, context_fn=contexts
        )


def save_buffers(module: nn.Module) -> Callable[[], None]:
    """A function that undoes what a repeated forward pass does to BatchNorm's statistics."""
    saved = [(buffer, buffer.clone()) for buffer in module.buffers()]

    def restore() -> None:
        for buffer, value in saved:
            buffer.data.copy_(value)  # Through .data: autograd may have saved the buffer.

    return restore


class _Recomputing(AbstractContextManager[None]):
    """Not a generator: torch enters it once for each backward pass, and a loss may hold one."""

    def __init__(self, block: nn.Module) -> None:
        self._block = block

    def __enter__(self) -> None:
        self._restore = save_buffers(self._block)

    def __exit__(self, *_: object) -> None:
        self._restore()


def _contexts(block: nn.Module) -> tuple[AbstractContextManager[None], _Recomputing]:
    return nullcontext(), _Recomputing(block)
