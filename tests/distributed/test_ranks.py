"""What ranks tell each other reaches all of them, and their groups end with the run."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist

from tests.distributed import kit
from tests.ranks import on_ranks
from trainer import OptsError
from trainer.distributed.process_group import refuse_shared_gpus
from trainer.distributed.ranks import Ranks


def _largest_of_one_each():
    ranks = Ranks(dist.get_rank(), dist.get_world_size())
    return ranks.largest([9 if place == ranks.rank else -1 for place in range(ranks.world_size)])


@pytest.mark.parametrize("world_size", [2, 3, 5, 6])
def test_every_ranks_number_reaches_every_rank(world_size):
    assert on_ranks(world_size, _largest_of_one_each) == [[9] * world_size] * world_size


def _on_gpus(*names):
    """Each rank calls its GPU number 0, as when SLURM shows it no other."""
    ranks = Ranks(dist.get_rank(), dist.get_world_size())
    torch.cuda.get_device_properties = lambda _: SimpleNamespace(uuid=names[ranks.rank])
    try:
        refuse_shared_gpus(ranks, torch.device("cuda", 0))
    except OptsError as error:
        return str(error)


def test_ranks_with_one_gpu_between_them_are_refused():
    assert on_ranks(2, _on_gpus, "a", "b") == [None, None]
    for message in on_ranks(3, _on_gpus, "a", "b", "a"):
        assert message.startswith("ranks 0 and 2 have the same GPU")


def _gloos_threads():
    return {f for f in Path("/proc/self/task").glob("*/comm") if "gloo_runloop" in f.read_text()}


def _threads_during_and_after(strategy):
    dist.barrier()  # By now the caller's own have their names.
    callers, during, after, kept = _gloos_threads(), set(), [], []

    def loss(model, batch, self):
        kept.append(self)  # A script still has its trainer when it exits.
        during.update(_gloos_threads() - callers)
        return kit.squared_error(model, batch)

    for stop_at in (1, None):
        option = f"distributed.strategy={strategy}"
        kit.train(kit.mlp, loss, kit.rows(8), option, stop_at=stop_at, takes_self=True)
        after += _gloos_threads() & during
    return during, after


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="threads are in /proc")
@kit.under_both
def test_no_thread_of_the_runs_groups_is_left_to_abort_the_exit(strategy):
    for during, after in on_ranks(2, _threads_during_and_after, strategy):
        assert during and not after
