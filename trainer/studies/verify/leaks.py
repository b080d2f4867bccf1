"""The check that held-out samples aren't training samples, by their contents."""

import hashlib
import itertools
import math
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch

from trainer.engine.order import SampleOrder
from trainer.engine.seeding import random_state_kept, seed_generators
from trainer.engine.splits import is_plain_tensors, is_stream
from trainer.studies.verify.calm import CPU, has_drawn
from trainer.studies.verify.findings import Finding, passed, skipped
from trainer.studies.verify.stages import failed
from trainer.studies.verify.subject import Subject
from trainer.studies.verify.tape import leaves

#: The most samples and seconds, for the training split and for each of the others.
_TRAIN, _HELD_OUT = (200_000, 3.0), (10_000, 1.0)
#: What is read of a large data set must be enough to show this many copies, were all of them one.
_ENOUGH = 10
_CURE = (
    "the splits overlap: look at how get_input_dataset uses `split`, and cut the data once, with "
    "one seed, after removing copies"
)


def check_leak(subject: Subject) -> Finding:
    splits = dict(subject.first._splits)
    if len(splits) == 1:
        return skipped("there is no val or test split")
    with random_state_kept(CPU):
        dataset = splits.pop("train")
        train, is_random = _digests(dataset, *_TRAIN)
        held_out = {split: _digests(each, *_HELD_OUT) for split, each in splits.items()}
    if not train or not all(own for own, _ in held_out.values()):
        return skipped("the samples hold no numbers or text to compare, or can't be read again")
    seen = 1.0 if is_stream(dataset) else train.total() / len(dataset)
    # How often a training sample has a copy among the others: a held-out one has as often.
    natural = min(1, (sum(count for count in train.values() if count > 1) + 0.5) / train.total())
    against, amounts, doubts = _amount(train, dataset, "train"), [], []
    for split, (own, is_own_random) in held_out.items():
        copies = sum(count for digest, count in own.items() if digest in train)
        amounts.append(_amount(own, splits[split], split))
        detail = (
            f"{copies:,} of {amounts[-1]} samples are among {against} samples, where repeats "
            f"within the training split would explain {natural * own.total():,.0f}"
        )
        if _is_beyond_chance(copies, own.total(), natural):
            return failed(subject.first, "input", detail, _CURE)
        if copies:
            doubts.append(f"can't tell: {detail}")
        elif is_random or is_own_random:
            doubts.append("samples are augmented at random, which would hide a copy")
        elif seen < 1 and seen * own.total() < _ENOUGH:
            doubts.append(f"can't tell from only {amounts[-1]} against {against}")
    return skipped(doubts[0]) if doubts else passed(f"{' and '.join(amounts)} against {against}")


def _is_beyond_chance(copies: int, samples: int, natural: float) -> bool:
    """With a margin, since neighbouring windows of a text repeat together."""
    expected = natural * samples
    is_all = copies == samples and natural < 0.8 and natural**copies < 1e-2
    return is_all or copies > 1.5 * expected + 3 * math.sqrt(expected) + 1


def _amount(digests: Counter[bytes], dataset: Any, split: str) -> str:
    if is_stream(dataset):
        return f"the first {digests.total():,} {split}"
    whole = f" of {len(dataset):,}" if digests.total() < len(dataset) else ""
    return f"{digests.total():,}{whole} {split}"


def _digests(dataset: Any, most: int, seconds: float) -> tuple[Counter[bytes], bool]:
    """And whether loading drew random numbers."""
    digests, deadline = Counter[bytes](), time.monotonic() + seconds
    seed_generators(0)
    for count, contents in enumerate(itertools.islice(_contents(dataset, most), most)):
        if contents:
            digests[hashlib.blake2b(contents, digest_size=12).digest()] += 1
        if count >= 32 and time.monotonic() > deadline:
            break
    return digests, not is_stream(dataset) and has_drawn()


def _contents(dataset: Any, most: int) -> Iterator[bytes]:
    if is_stream(dataset):
        yield from map(_as_bytes, dataset)
        return
    # In a random order, so that a part stands for the whole.
    order = SampleOrder(len(dataset), 0, may_hold=False)
    for start in range(0, min(most, len(dataset)), 256):
        indices = order.stretch(start, start + 256).tolist()
        if is_plain_tensors(dataset):
            columns = [each[indices].reshape(len(indices), -1) for each in dataset.tensors]
            rows = torch.cat(
                [_octets(each).view(len(indices), -1) for each in columns if each.numel()], 1
            )
            yield from (row.tobytes() for row in rows.numpy())
        else:
            yield from (_as_bytes(dataset[index]) for index in indices)


def _as_bytes(sample: Any) -> bytes:
    tensors = [each for _, each in leaves(sample)]
    return b"".join(_octets(each).numpy().tobytes() for each in tensors if each.numel())


def _octets(tensor: torch.Tensor) -> torch.Tensor:
    """As doubles, so that a label is the same as an int and as a tensor."""
    is_image = tensor.dtype == torch.uint8
    flat = tensor.detach().to_dense().reshape(-1)
    return flat if is_image else flat.double().contiguous().view(torch.uint8)
