"""What a run did, in the order in which it happened, and where two runs first part."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from trainer.distributed.shards import is_sharded

#: Of a larger tensor, a tape keeps about this many values, and its norm.
_LARGEST_KEPT = 1 << 14
_DEEPEST = 6
#: These are taken for each micro-batch, so only runs of one layout have the same ones.
PER_BATCH = ("batch", "changed batch", "model's input", "model's output", "forward's output")

Values = dict[str, Tensor]


class Place(NamedTuple):
    #: The updates done when it was taken.
    step: int
    kind: str
    turn: int


class Tolerance(NamedTuple):
    """As shares of a norm."""

    numbers: float
    gradients: float
    #: For the gradients of under half the passes, in which rounding may have flipped a ReLU.
    flips: float = 0


EXACT, SINGLE, HALF = Tolerance(0, 0), Tolerance(1e-4, 1e-2, 0.25), Tolerance(2e-2, 0.2, 0.5)


class Difference(NamedTuple):
    place: Place
    #: Empty if the run never came to that place.
    name: str
    how: str


class Part(NamedTuple):
    """A micro-batch's loss, and the counts in its batch that the loss might be a mean over."""

    loss: float
    size: int
    counts: dict[str, float]


@dataclass
class Tape:
    entries: dict[Place, Values] = field(default_factory=dict)
    #: By step and kind: the shape of a sample, and a number for each sample, of each tensor.
    rows: dict[tuple[int, str], list[dict[str, Any]]] = field(default_factory=dict)
    parts: dict[int, list[Part]] = field(default_factory=dict)
    #: What was at work, in "training" and in "evaluation", that may depend on the batch.
    allowances: dict[str, str] = field(default_factory=dict)
    #: Plain values that the stages hold, at a "stop" and at the "start" after it, by step.
    held: dict[tuple[str, int], dict[str, str]] = field(default_factory=dict)
    #: Parameters, by name.
    trainable: set[str] = field(default_factory=set)
    with_gradient: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)
    losses: set[str] = field(default_factory=set)
    mixes: bool = False
    steps: int = 0
    #: What ended the run early, and the stage in whose code that was.
    error: str = ""
    error_stage: str = ""
    turns: Counter[tuple[int, str]] = field(default_factory=Counter)

    def add(self, step: int, kind: str, value: Any) -> Place:
        place, tensors = Place(step, kind, self.turns[step, kind]), dict(leaves(value))
        self.turns[step, kind] += 1
        self.entries[place] = {name: sketch(each) for name, each in tensors.items()}
        if kind in PER_BATCH:
            rows = {
                k: (v.shape[1:], _row_norms(v)) for k, v in tensors.items() if v.ndim and len(v)
            }
            self.rows.setdefault((step, kind), []).append(rows)
        return place


def leaves(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    """All the numbers and text in a batch, an output or a state, as dense tensors."""
    if isinstance(value, Tensor):
        if not (is_lazy(value) or value.is_nested):
            whole = cast(Any, value).full_tensor() if is_sharded(value) else value
            value = whole.detach().to_dense()
            yield name, torch.view_as_real(value) if value.is_complex() else value
    elif isinstance(value, int | float | np.number):
        yield name, torch.tensor(float(value), dtype=torch.float64)
    elif isinstance(value, str | bytes):
        data = value.encode(errors="replace") if isinstance(value, str) else value
        yield name, torch.from_numpy(np.frombuffer(data, np.uint8).copy())
    elif hasattr(value, "__array_interface__"):  # An array, or an image.
        array = np.array(value)
        yield from leaves(torch.tensor(array) if array.dtype.kind in "biuf" else str(array), name)
    elif depth < _DEEPEST:
        for key, item in _items(value):
            yield from leaves(item, f"{name}.{key}" if name else str(key), depth + 1)


def _items(value: Any) -> Any:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    is_record = is_dataclass(value) or hasattr(value, "to")
    is_data = is_record and not isinstance(value, torch.nn.Module | type)
    return getattr(value, "__dict__", {}).items() if is_data else ()


def sketch(tensor: Tensor) -> Tensor:
    flat = tensor.reshape(-1)
    if len(flat) <= _LARGEST_KEPT:
        return flat.to(torch.float64, copy=True)
    stride = len(flat) // _LARGEST_KEPT | 1  # Odd, so that it doesn't keep to a few columns.
    return torch.cat([flat[::stride].double(), flat.double().norm()[None] / stride**0.5])


def _row_norms(tensor: Tensor) -> Tensor:
    return tensor.reshape(len(tensor), -1).float().norm(dim=1)


def first_difference(
    expected: Tape, found: Tape, tolerance: Tolerance = EXACT, ignored: Collection[str] = ()
) -> Difference | None:
    """Of what the steps came to. How they got there is only evidence: see `traced_back`."""
    first, ignored = expected.entries.get(Place(0, "first weights", 0), {}), {*ignored, *PER_BATCH}
    with_flips = tolerance._replace(gradients=tolerance.flips)
    may_flip = tolerance.flips and _are_gradients_mostly_alike(expected, found, tolerance)
    for place, values in expected.entries.items():
        if place.kind in ignored:
            continue
        if place not in found.entries:
            return Difference(place, "", "is missing")
        is_excused = may_flip and place.kind == "gradients"
        is_flip = is_excused and _is_one_alike(values, found.entries[place], tolerance)
        allowed = with_flips if is_flip else tolerance
        if difference := differing(place, values, found.entries[place], allowed, first):
            return difference
    is_complete = not expected.error
    extra = [at for at in found.entries if at not in expected.entries and at.kind not in ignored]
    return Difference(extra[0], "", "is extra") if extra and is_complete else None


def traced_back(expected: Tape, found: Tape, difference: Difference) -> Difference:
    """For runs of one layout: the first micro-batch's entry of that step which differs, if any."""
    step, kind, _ = difference.place
    for place, values in expected.entries.items() if kind in ("loss", "gradients") else ():
        is_comparable = place.step == step and place.kind in PER_BATCH and place in found.entries
        if is_comparable and (cause := differing(place, values, found.entries[place], EXACT, {})):
            return cause
    return difference


def _are_gradients_mostly_alike(expected: Tape, found: Tape, tolerance: Tolerance) -> bool:
    places = [at for at in expected.entries if at.kind == "gradients" and at in found.entries]
    others = [
        differing(at, expected.entries[at], found.entries[at], tolerance, {}) for at in places
    ]
    return 2 * others.count(None) > len(places)


def _is_one_alike(expected: Values, found: Values, tolerance: Tolerance) -> bool:
    """A flipped ReLU leaves the gradients of the layers after it alone. A wrong weighting can't."""
    return any(
        _norm(ours - found[name]) < 10 * tolerance.numbers * _norm(ours)
        for name, ours in expected.items()
        if name in found and found[name].shape == ours.shape
    )


def differing(
    place: Place, expected: Values, found: Values, tolerance: Tolerance, first: Values
) -> Difference | None:
    floor = 1e-2 * tolerance.numbers
    if place.kind == "gradients" and floor:  # One that should be 0 is all rounding.
        floor = 0.1 * tolerance.numbers * sum(_norm(each) ** 2 for each in expected.values()) ** 0.5
    for name in {**expected, **found}:
        ours, theirs = expected.get(name), found.get(name)
        if ours is None or theirs is None or ours.shape != theirs.shape:
            return Difference(place, name, "is missing, or has another shape")
        if torch.equal(ours, theirs):
            continue
        is_same = (ours == theirs) | (ours.isnan() & theirs.isnan())
        gap, size = float((ours - theirs).masked_fill(is_same, 0).norm()), _norm(ours)
        allowed = tolerance.numbers * size
        if place.kind == "gradients":
            allowed = tolerance.gradients * size
        elif "weights" in place.kind and name in first and first[name].shape == ours.shape:
            allowed = 0.1 * allowed + tolerance.gradients * _norm(ours - first[name])
        if not gap <= allowed + floor:
            how = f"differs by {100 * gap / (size or gap):.2g}%".replace("1e+02", "100")
            if len(ours) == 1 and f"{ours.item():.6g}" != f"{theirs.item():.6g}":
                how = f"is {theirs.item():.6g}, not {ours.item():.6g}"
            return Difference(place, name, how)
    return None


def _norm(values: Tensor) -> float:
    return float(values.nan_to_num(0, 0, 0).norm())


def samples_differ(
    expected: Tape, found: list[Tape], step: int, kind: str, tolerance: Tolerance
) -> bool:
    """Whatever their order and micro-batches. Tensors that are padded otherwise don't count."""
    ours = expected.rows.get((step, kind), [])
    theirs = [rows for tape in found for rows in tape.rows.get((step, kind), [])]
    for name in ours[0] if ours and theirs else ():
        if len({rows[name][0] if name in rows else None for rows in ours + theirs}) == 1:
            a, b = (torch.cat([rows[name][1] for rows in s]).sort()[0] for s in (ours, theirs))
            if len(a) == len(b) and not torch.allclose(a, b, 10 * tolerance.numbers, 1e-6, True):
                return True
    return False
