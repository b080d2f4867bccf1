"""The steps of set-up that are more than a call to a stage."""

import logging
import platform
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from typing import Any

import torch
from torch import nn

from trainer.distributed.blocks import recompute_activations
from trainer.distributed.launchers import launch_names
from trainer.distributed.layout import Layout
from trainer.distributed.meeting import Meeting
from trainer.distributed.process_group import process_group
from trainer.distributed.ranks import Ranks
from trainer.distributed.replicas import Replicas
from trainer.engine.batches import BatchBuilder
from trainer.engine.dealing import Dealer
from trainer.engine.feed import Feed, MapFeed
from trainer.engine.splits import empty_input, is_stream
from trainer.engine.stream import StreamFeed
from trainer.errors import DataError, OptsError, RunFolderError
from trainer.opts.component import Experiment
from trainer.opts.settings import DistributedSettings, Settings, SpeedPlan
from trainer.speed.notes import Notes
from trainer.speed.plan import source_for
from trainer.stages import Stages
from trainer.store.provenance import git_state, versions
from trainer.store.record import RECORD
from trainer.store.run_folder import Claim, Request, RunFolder

_log = logging.getLogger("modmap")


def launch_ranks(job: bytes, layout: Layout, settings: Settings) -> dict[str, Any]:
    from trainer.distributed.launch import launch  # The agent is slow to import.

    return launch(job, layout, settings.distributed.max_restarts)


@contextmanager
def meeting_the_ranks(stages: Stages, layout: Layout, settings: Settings) -> Iterator[Ranks]:
    if layout.device.type == "cuda":
        torch.cuda.set_device(layout.device)
    timeout = timedelta(minutes=settings.distributed.timeout_minutes)
    stages.rank, stages.world_size = layout.rank, layout.world_size
    stages.meeting = Meeting.of(layout, settings.output.folder, timeout)
    has_met = torch.distributed.is_available() and torch.distributed.is_initialized()
    context = None if has_met else stages.gen_rendezvous_ctx()
    if context is None and not has_met:
        if layout.world_size == 1:
            yield Ranks()
            return
        context = stages.meeting.by_environment()
    with process_group(context, layout, timeout) as ranks:
        stages.rank, stages.world_size = ranks.rank, ranks.world_size
        yield ranks


def claim_folder(
    folder: RunFolder, experiment: Experiment, ranks: Ranks, fresh: bool, accept_changed_code: bool
) -> Claim:
    names, callbacks = ranks.everyones(launch_names()), experiment.components["callback"]
    request = Request(
        experiment.opts,
        experiment.defaults,
        experiment.source_checksums,
        [str(each.reference) for each in callbacks if getattr(each.target, "only_watches", False)],
        ranks.world_size,
        fresh,
        accept_changed_code,
        launch_names=sorted({name for own, _ in names for name in own}),
        earlier_launch_names=[name for _, earlier in names for name in earlier],
    )
    claim = ranks.from_first(lambda: folder.claim(request))
    if ranks.world_size > 1:
        deadline = time.monotonic() + 10  # A network file system may take a moment to show it.
        while not (is_seen := (folder.path / RECORD).exists()) and time.monotonic() < deadline:
            time.sleep(0.2)
        if not all(ranks.everyones(is_seen)):
            raise RunFolderError(f"{folder.path} must be on a file system that all the hosts share")
        problems = ranks.everyones(folder.differences_from(claim, request))
        if lines := [f"  rank {rank}: {line}" for rank, own in enumerate(problems) for line in own]:
            raise OptsError("the ranks were given different opts:\n" + "\n".join(lines[:10]))
    return claim


def make_dealer(stages: Stages, settings: Settings, whole_batch: bool) -> Dealer:
    size, largest = stages.global_batch_size, settings.epoch_iter.batch_per_device
    if whole_batch and largest is not None and largest * stages.world_size < size:
        raise OptsError(
            "the forward pass couples the samples of a batch (whole_batch), so it can't be "
            f"accumulated: a global batch of {size} on {stages.world_size} rank(s) needs "
            f"epoch_iter.batch_per_device of at least {-(-size // stages.world_size)}"
        )
    talks_in_forward = whole_batch or settings.distributed.strategy == "fsdp"
    return Dealer(
        size, largest, stages.rank, stages.world_size, talks_in_forward and stages.world_size > 1
    )


def make_feeds(
    stages: Stages,
    splits: dict[str, Any],
    dealer: Dealer,
    ranks: Ranks,
    settings: Settings,
    plan: SpeedPlan,
    notes: Notes,
) -> dict[str, Feed]:
    noted = {"train": notes}
    feeds = {
        split: make_feed(stages, split, dataset, dealer, ranks, settings, plan, noted.get(split))
        for split, dataset in splits.items()
    }
    if feeds["train"].steps_per_epoch == 0:
        raise DataError(
            f"the train split has {len(splits['train'])} samples, so with drop_last it fills no "
            f"global batch of {dealer.global_batch_size}"
        )
    if settings.input.num_workers and isinstance(feeds["train"], StreamFeed):
        _log.warning("input.num_workers has no effect on a stream, which is read in one order.")
    return feeds


def make_feed(
    stages: Stages,
    split: str,
    dataset: Any,
    dealer: Dealer,
    ranks: Ranks,
    settings: Settings,
    plan: SpeedPlan,
    notes: Notes | None = None,
) -> Feed:
    is_train, wanted = split == "train", settings.epoch_iter
    builder = BatchBuilder(stages.gen_input_builder_fun(dataset, is_train), stages.device)
    drop_last = is_train and wanted.drop_last
    common = dataset, builder, dealer, settings.seed, drop_last
    if not is_stream(dataset):
        steps = dealer.steps(len(dataset), drop_last)
        steps = min(steps, wanted.num_steps or steps) if is_train else steps
        source = source_for(plan, dataset, builder, dealer, steps, notes or Notes())
        return MapFeed(*common, source, is_train and wanted.shuffle)
    stream = StreamFeed(*common, ranks)
    # Now, since once there are checkpoints the corrected data would be refused.
    if not is_train and stream.is_empty():
        raise empty_input(split)
    return stream


def distribute(
    model: nn.Module, ranks: Ranks, settings: DistributedSettings, device: torch.device
) -> Replicas:
    if settings.activation_checkpointing:
        recompute_activations(model)
    if settings.strategy == "fsdp" and ranks.world_size > 1:
        from trainer.distributed.sharding import Shards  # FSDP takes a second to import.

        return Shards(model, ranks, device.type)
    return Replicas(model, ranks)


def warn_if_in_eval_mode(model: nn.Module) -> None:
    """Modes are the user's to set, but pretrained models arrive in eval mode by accident."""
    modules = list(model.modules())
    has_modes = any(
        "Dropout" in type(m).__name__ or "BatchNorm" in type(m).__name__ for m in modules
    )
    if has_modes and not any(module.training for module in modules):
        _log.warning("init_model left the whole model in eval mode, and it will be trained so.")


def tell_of_split_batch_norm(model: nn.Module, dealer: Dealer) -> None:
    """It is what most often makes the results depend on the layout."""
    size, kinds = dealer.global_batch_size, (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
    at_once = min(dealer.batch_per_device or size, dealer.rank_size(size, 0))
    if at_once < size and any(isinstance(m, kinds) and m.training for m in model.modules()):
        _log.info(
            "BatchNorm normalises each micro-batch of %d by itself, not the global batch of %d, "
            "so the results depend on the ranks and on epoch_iter.batch_per_device.",
            at_once,
            size,
        )


def count_parameters(model: nn.Module) -> int:
    """A lazy layer has no size until its first batch."""
    return sum(p.numel() for p in model.parameters() if not nn.parameter.is_lazy(p))


def describe_start(
    stages: Stages,
    settings: Settings,
    step: int,
    total_steps: int | None,
    precision: str,
    plan: SpeedPlan,
    sources: Iterable[str],
) -> dict[str, Any]:
    """An entry for the record's `starts`."""
    device = stages.device
    return {
        "step": step,
        "total_steps": total_steps,
        "steps_per_epoch": stages.steps_per_epoch,
        "num_epochs": None if settings.epoch_iter.num_steps else settings.epoch_iter.num_epochs,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "host": platform.node(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
        "threads": torch.get_num_threads(),
        "layout": {
            "ranks": stages.world_size,
            "batch_per_device": settings.epoch_iter.batch_per_device,
            "strategy": settings.distributed.strategy,
            "device": device.type,
        },
        "precision": precision,
        "speed": asdict(plan),
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "versions": versions(),
        "git": git_state(sources) if stages.rank == 0 else None,
        "parameters": count_parameters(stages.model),
    }
