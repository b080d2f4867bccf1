"""The samples of a step depend only on the seed, the global batch size and the step."""

import numpy as np
import pytest

from tests.engine.kit import Drawn, ids, recording, train
from trainer.engine.order import SampleOrder


def steps_of(data, *overrides, **options):
    seen, steps = [], {}
    options = {"global_batch_size": 8, "num_epochs": 2, "shuffle": True, **options}
    train(data, recording(seen), *overrides, **options)
    for step, batch in seen:
        steps.setdefault(step, []).extend(batch[0].tolist())
    return list(steps.values())


def test_each_epoch_is_another_permutation():
    steps = steps_of(ids(20))
    assert list(map(len, steps)) == [8, 8, 4] * 2
    first, second = np.concatenate(steps[:3]).tolist(), np.concatenate(steps[3:]).tolist()
    assert sorted(first) == sorted(second) == list(range(20))
    assert first not in (second, sorted(first))


def test_the_order_is_the_same_whatever_the_micro_batch_plan_length_or_kind_of_data_set():
    expected = steps_of(ids(20))
    assert steps_of(ids(20), batch_per_device=3) == expected
    assert steps_of(ids(20), "runtime.speed=off") == expected
    assert steps_of(Drawn(20, lambda index: (index,))) == expected
    assert steps_of(ids(20), num_steps=5) == expected[:5]
    assert steps_of(ids(20), drop_last=True) == expected[:2] + expected[3:5]


def test_neighbouring_seeds_share_no_epoch():
    steps = [tuple(s) for seed in range(3) for s in steps_of(ids(20), f"seed={seed}")]
    assert len(set(steps)) == len(steps)


def test_without_shuffling_the_order_is_the_data_sets():
    assert steps_of(ids(10), shuffle=False) == [list(range(8)), [8, 9]] * 2


@pytest.mark.parametrize("size", [1, 2, 5, 64, 1000])
def test_an_order_too_large_to_hold_is_a_permutation_in_any_stretches(monkeypatch, size):
    monkeypatch.setattr("trainer.engine.order._LARGEST_HELD", 0)
    order = SampleOrder(size, 7)
    whole = order.stretch(0, size).tolist()
    assert sorted(whole) == list(range(size))
    assert [i for at in range(0, size, 3) for i in order.stretch(at, at + 3)] == whole
    assert size < 64 or whole != SampleOrder(size, 8).stretch(0, size).tolist()


def test_the_end_of_a_huge_epoch_is_had_without_the_rest():
    size = 10**12
    last = SampleOrder(size, 7).stretch(size - 100, size + 100)
    assert len(set(last)) == 100
    assert 0 <= last.min() < size // 2 < last.max() < size
