"""Puts saved state back into the containers and tensors that stages may hold references to."""

import random
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainer.distributed.shards import local_part


def refill(
    state: dict[Any, Any], saved: dict[Any, Any], model: nn.Module, spared: Iterable[Any] = ()
) -> None:
    # What set-up shares with a weight, or between entries as `[zeros] * 3` does, may have been
    # replaced since. So nothing is filled twice, and the weights and `spared` count as filled.
    filled = {_place(tensor) for tensor in (*model.parameters(), *model.buffers(), *spared)}

    def fill(live: Any, saved: Any) -> Any:
        if live is saved or not isinstance(live, type(saved)):
            return saved
        if isinstance(live, Tensor | np.ndarray):
            if (live.shape, live.dtype) != (saved.shape, saved.dtype):
                return saved
            if _place(live) in filled:
                return live if bool((local_part(live) == local_part(saved)).all()) else saved
        elif _place(live) in filled:
            return saved
        filled.add(_place(live))
        if isinstance(live, dict):
            items = {key: fill(live.get(key), value) for key, value in saved.items()}
            live.clear()
            for key, value in items.items():
                live[key] = value
        elif isinstance(live, list):
            live[:] = [*map(fill, live, saved), *saved[len(live) :]]
        elif type(live) is tuple and len(live) == len(saved):
            return tuple(map(fill, live, saved))
        else:
            return _filled_leaf(live, saved)
        return live

    fill(state, saved)


def _place(value: Any) -> int:
    is_dense = isinstance(value, Tensor) and value.layout == torch.strided
    return local_part(value).data_ptr() if is_dense else id(value)


def _filled_leaf(live: Any, saved: Any) -> Any:
    if isinstance(live, deque | set):
        live.clear()
        (live.update if isinstance(live, set) else live.extend)(saved)
    elif isinstance(live, Tensor):
        live.detach().copy_(saved)
    elif isinstance(live, np.ndarray):
        live[...] = saved
    elif isinstance(live, torch.Generator):
        live.set_state(saved.get_state())
    elif isinstance(live, np.random.Generator):
        live.bit_generator.state = saved.bit_generator.state
    elif isinstance(live, np.random.RandomState):
        live.set_state(saved.get_state())
    elif isinstance(live, random.Random):
        live.setstate(saved.getstate())
    else:
        return saved
    return live
