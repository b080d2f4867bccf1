"""Points labelled by the side of a line that they lie on. Put your own data in their place."""

from typing import Any

import torch
from torch.utils.data import Dataset, TensorDataset

from trainer import BaseTrainer, Component, reference


def get_input_dataset(self: BaseTrainer, split: str, *, size: int = 1024) -> Dataset | None:
    """Any torch data set for "train", "val" or "test"; None if there is no such split."""
    inputs = torch.randn(size if split == "train" else size // 4, 8)
    return TensorDataset(inputs, (inputs.sum(1) > 0).long())


def get_model_input_fun(self: BaseTrainer, dataset: Any) -> dict[str, Any]:
    """What the model must know of the data. It becomes `self.data_spec`."""
    return {"input_shape": list(dataset[0][0].shape), "num_classes": 2}


def gen_input_builder_fun(
    self: BaseTrainer, dataset: Any, is_train: bool, *, collate: Component = reference("collator")
) -> Any:
    """What makes a batch from a list of samples. None is torch's collation."""
    return collate and collate.build()
