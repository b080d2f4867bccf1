"""The techniques that are chosen by rule, since they are never slower, and their application."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from torch import nn
from torch.optim import Optimizer

from trainer.distributed.layout import Layout
from trainer.engine.batches import BatchBuilder
from trainer.engine.dealing import Dealer
from trainer.engine.sources import SampleSource, Source
from trainer.engine.stateful import find_stateful
from trainer.opts.settings import Settings, SpeedPlan
from trainer.speed.allocator import keeping_freed_memory
from trainer.speed.channels_last import channels_last
from trainer.speed.fused import fused
from trainer.speed.loading import TriedSource
from trainer.speed.notes import Notes
from trainer.speed.resident import resident_source

_MOST_WORKERS = 8


def choose_plan(settings: Settings, layout: Layout, is_off: bool = False) -> SpeedPlan:
    wanted, on_cpu = "off" if is_off else settings.runtime.speed, layout.device.type == "cpu"
    if isinstance(wanted, SpeedPlan):
        plan = wanted
    elif wanted == "off":
        plan = SpeedPlan()
    else:
        cores = layout.cores
        plan = SpeedPlan(
            resident_data=True,
            fused_optimizer=True,
            channels_last=True,
            keep_freed_memory=on_cpu,
            # A step that waits for its data leaves its cores idle, and a GPU needs only one.
            workers_to_try=min(_MOST_WORKERS, cores if on_cpu else cores - 1) * (cores > 1),
            cuda_graph=not on_cpu,
        )
    workers = settings.input.num_workers
    return plan if workers is None else replace(plan, num_workers=workers, workers_to_try=0)


def source_for(
    plan: SpeedPlan, dataset: Any, builder: BatchBuilder, dealer: Dealer, steps: int, notes: Notes
) -> Source:
    """`steps` is the length of a pass over the data."""
    if plan.resident_data:
        resident = resident_source(dataset, builder)
        reason = "the data is only tensors" if resident else "loading a sample runs code"
        notes.note("resident_data", resident is not None, reason)
        if resident is not None:
            return resident
    here, count = SampleSource(dataset, builder), plan.num_workers or plan.workers_to_try
    if not count:
        return here
    if find_stateful({"collate": builder.collate}, ignored=[]):
        reason = "the batch builder has a state to save, so it runs without loader workers"
        notes.note("num_workers", False, reason, is_asked_for=bool(plan.num_workers))
        return here
    batches = max(1, len(dealer.deal(dealer.global_batch_size)[0]))
    # Two steps ahead, however many micro-batches a step has.
    in_workers = SampleSource(dataset, builder, count, prefetch=max(2, -(-2 * batches // count)))
    if plan.num_workers:
        notes.note("num_workers", True, f"the opts ask for {count}")
        return in_workers

    def note(chosen: int, reason: str) -> None:
        notes.note("num_workers", chosen > 0, f"{count} tried: {reason}" if chosen else reason)

    return TriedSource(here, in_workers, batches, steps, note)


def applied(
    plan: SpeedPlan, model: nn.Module, optimizers: Iterable[Optimizer], notes: Notes
) -> ExitStack:
    """Once the result is closed, the model and the process are as they were."""
    with ExitStack() as undo:
        if plan.keep_freed_memory:
            is_used = undo.enter_context(keeping_freed_memory())
            notes.note(
                "keep_freed_memory", is_used, f"the allocator is{'' if is_used else ' not'} glibc's"
            )
        if plan.channels_last and (regions := undo.enter_context(channels_last(model))):
            notes.note("channels_last", True, f"in {regions} part(s) that only torch's code sees")
        if plan.fused_optimizer:
            is_used = sum(undo.enter_context(fused(each)) for each in optimizers) > 0
            reason = "it is torch's SGD, Adam or AdamW" if is_used else "torch has no kernel for it"
            notes.note("fused_optimizer", is_used, reason)
        return undo.pop_all()
