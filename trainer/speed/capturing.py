"""Captures a function's kernels as a CUDA graph, and leaves the GPU usable if that fails."""

import gc
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from trainer.speed.tracing import LeftOutError

#: A graph keeps a step's memory to itself, and evaluation needs as much again.
_LARGEST_MEMORY_SHARE = 0.45


def capture(step: Callable[[], Any], device: torch.device) -> tuple[Callable[[], None], Any]:
    """A function that does the step's work again, and the tensors that it then fills.

    The step is also run once, so the caller must undo what it changes.
    """
    size = torch.cuda.get_device_properties(device).total_memory
    if torch.cuda.max_memory_allocated(device) > _LARGEST_MEMORY_SHARE * size:
        raise LeftOutError("a step takes too much of the GPU's memory to keep it apart")
    # A dead autograd graph keeps its weights' nodes, and they would run on the stream of old.
    gc.collect()
    stream, pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
    torch.cuda.synchronize(device)
    try:
        # Entered here too, since torch stays on the side stream when a capture fails.
        with torch.cuda.stream(stream):
            _warm_up(step)
            graph = torch.cuda.CUDAGraph()
            try:
                # Loader and checkpoint threads may call CUDA meanwhile.
                with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
                    outcome = step()
            except Exception:
                _recover(device, pool, stream)
                raise
    finally:
        torch.cuda.synchronize(device)
    return graph.replay, outcome


def _warm_up(step: Callable[[], Any]) -> None:
    """Makes the stream's workspaces, and finds a wait for the GPU before it spoils a capture."""
    mode = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    finally:
        torch.cuda.set_sync_debug_mode(mode)


def _recover(device: torch.device, pool: Any, stream: torch.cuda.Stream) -> None:
    """A spoilt capture can leave the allocator and the generator believing that it goes on."""
    with suppress(Exception):
        torch._C._cuda_endAllocateToPool(stream.device_index, pool)
    with suppress(Exception), torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream):
        torch.zeros(1, device=device)
