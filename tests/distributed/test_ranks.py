"""What ranks tell each other reaches all of them."""

import pytest
import torch.distributed as dist

from tests.ranks import on_ranks
from trainer.distributed.ranks import Ranks


def _largest_of_one_each():
    ranks = Ranks(dist.get_rank(), dist.get_world_size())
    return ranks.largest([9 if place == ranks.rank else -1 for place in range(ranks.world_size)])


@pytest.mark.parametrize("world_size", [2, 3, 5, 6])
def test_every_ranks_number_reaches_every_rank(world_size):
    assert on_ranks(world_size, _largest_of_one_each) == [[9] * world_size] * world_size
