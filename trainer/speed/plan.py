"""Chooses the techniques of a run, and applies them."""

import logging
import os
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from torch import nn
from torch.optim import Optimizer

from trainer.distributed.layout import Layout
from trainer.engine.batches import BatchBuilder
from trainer.engine.sources import SampleSource, Source
from trainer.engine.stateful import find_stateful
from trainer.opts.settings import Settings, SpeedPlan
from trainer.speed.allocator import keeping_freed_memory
from trainer.speed.channels_last import channels_last
from trainer.speed.fused import fuse
from trainer.speed.resident import resident_source

_log = logging.getLogger("modmap")

_MOST_WORKERS = 8


def choose_plan(settings: Settings, layout: Layout, is_off: bool = False) -> SpeedPlan:
    wanted, on_cpu = "off" if is_off else settings.runtime.speed, layout.device.type == "cpu"
    if isinstance(wanted, SpeedPlan):
        plan = wanted
    elif wanted == "off":
        plan = SpeedPlan()
    else:
        # On the CPU, loader workers would only take cores from the model.
        spare_cores = _usable_cores() // layout.ranks_per_host - 1
        plan = SpeedPlan(
            resident_data=True,
            fused_optimizer=True,
            channels_last=True,
            keep_freed_memory=on_cpu,
            num_workers=0 if on_cpu else max(0, min(_MOST_WORKERS, spare_cores)),
        )
    workers = settings.input.num_workers
    return plan if workers is None else replace(plan, num_workers=workers)


def source_for(plan: SpeedPlan, dataset: Any, builder: BatchBuilder) -> Source:
    resident = resident_source(dataset, builder) if plan.resident_data else None
    if resident is not None:
        return resident
    if plan.num_workers and find_stateful({"collate": builder.collate}, ignored=[]):
        _log.warning("The batch builder has a state to save, so it runs without loader workers.")
        return SampleSource(dataset, builder)
    return SampleSource(dataset, builder, plan.num_workers)


def applied(plan: SpeedPlan, model: nn.Module, optimizers: Iterable[Optimizer]) -> ExitStack:
    """Once the result is closed, the model and the process are as they were."""
    with ExitStack() as undo:
        if plan.keep_freed_memory:
            undo.enter_context(keeping_freed_memory())
        if plan.channels_last:
            undo.enter_context(channels_last(model))
        for optimizer in optimizers if plan.fused_optimizer else ():
            fuse(optimizer)
        return undo.pop_all()


def _usable_cores() -> int:
    """A batch system gives a job only some of the host's."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
