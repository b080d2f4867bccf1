"""Made-up data that can be learnt, for trying a model or timing a machine.

`task` is classification (a noisy pattern for each class), regression (a linear function of the
input), tokens (sequences over `num_classes` ids, for a language model) or pairs (two noisy views
of one input, for a contrastive loss). `shape` is that of one input:
by default [1, 16, 16], or [32] for tokens.
"""

import math
from typing import Any, Literal

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor
from torch.utils.data import Dataset, TensorDataset

from trainer import BaseTrainer, OptsError

#: What `ComponentFactory.create_dataset` gives as the name of the data set.
dataset_name_option = "task"

Task = Literal["classification", "regression", "tokens", "pairs"]

#: A split with more numbers than this is made sample by sample instead of being held.
_LARGEST_HELD = 1 << 26
_PATTERN_LENGTH = 1024


class Synthetic(Dataset[tuple[Tensor, Tensor]]):
    def __init__(
        self, split: str, size: int, task: Task, shape: tuple[int, ...], classes: int
    ) -> None:
        self._size, self._task, self._shape, self._classes = size, task, shape, classes
        self._first_seed = 1 + ("train", "val", "test").index(split) * 10**9
        length = min(math.prod(shape), _PATTERN_LENGTH)
        count = classes if task == "classification" else 1
        self._patterns = torch.randn(count, length, generator=torch.Generator().manual_seed(0))

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        inputs, targets = self.draw(range(self._size)[index], 1)
        return inputs[0], targets[0]

    def draw(self, seed: int, count: int) -> tuple[Tensor, Tensor]:
        random = torch.Generator().manual_seed(self._first_seed + seed)
        if self._task == "tokens":
            # Each id is one or two more than the last, so the best loss is ln 2.
            steps = torch.randint(1, 3, (count, self._shape[0] + 1), generator=random)
            ids = steps.cumsum(1) + torch.randint(self._classes, (count, 1), generator=random)
            return ids[:, :-1] % self._classes, ids[:, 1:] % self._classes
        inputs = torch.randn(count, math.prod(self._shape), generator=random)
        length = self._patterns.shape[1]
        if self._task == "pairs":
            views = inputs + 0.5 * torch.randn(2, *inputs.shape, generator=random)
            return views[0].view(count, *self._shape), views[1].view(count, *self._shape)
        if self._task == "regression":
            targets = inputs[:, :length] @ self._patterns.T / math.sqrt(length)
        else:
            targets = torch.randint(self._classes, (count,), generator=random)
            inputs += self._patterns[targets][:, torch.arange(inputs.shape[1]) % length]
        return inputs.view(count, *self._shape), targets


def get_input_dataset(
    self: BaseTrainer,
    split: str,
    *,
    task: Task = "classification",
    shape: tuple[PositiveInt, ...] | None = None,
    num_classes: PositiveInt = 10,
    train_size: PositiveInt = 2048,
    val_size: NonNegativeInt = 256,
    test_size: NonNegativeInt = 256,
) -> Dataset[Any] | None:
    size = {"train": train_size, "val": val_size, "test": test_size}[split]
    if size == 0:
        return None
    shape = _input_shape(task, shape)
    made = Synthetic(split, size, task, shape, num_classes)
    return TensorDataset(*made.draw(0, size)) if size * math.prod(shape) <= _LARGEST_HELD else made


def get_model_input_fun(
    self: BaseTrainer,
    dataset: Any,
    *,
    task: Task,
    shape: tuple[PositiveInt, ...] | None,
    num_classes: PositiveInt,
) -> dict[str, Any]:
    shape = _input_shape(task, shape)
    if task == "tokens":
        return {"vocab_size": num_classes, "context": shape[0]}
    targets = {"target_shape": [1]} if task == "regression" else {"num_classes": num_classes}
    return {"input_shape": shape, **targets}


def _input_shape(task: Task, shape: tuple[int, ...] | None) -> tuple[int, ...]:
    if shape is None:
        return (32,) if task == "tokens" else (1, 16, 16)
    if task == "tokens" and len(shape) != 1:
        raise OptsError(f"synthetic: tokens take a shape of [length], not {list(shape)}")
    return shape
