"""A CSV, TSV, Parquet or xlsx file, whose column `target` is predicted from the others.

The target decides between classification and regression, unless `task` does. Numbers and dates
are standardised and categories are one-hot, as fitted to the training rows. A batch is (inputs,
labels), or (inputs, values of shape (batch, 1)) in the target's own units. Without `test_path`,
`test_fraction` of the rows is held out, by seed and stratified.

`sep`, `decimal`, `header` and `encoding` are as in pandas; the first three are found in the file
if left out. `ignore`, `categorical` and `numeric` are lists of columns.
"""

import functools
import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
import torch
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt
from torch import Tensor
from torch.nn import functional
from torch.utils.data import TensorDataset

from module_maps.inputs._table_encoding import encode, read_feature
from module_maps.inputs._table_file import Table, read_table
from module_maps.inputs._table_fitting import Choices, fit_table
from module_maps.inputs._table_header import Header
from module_maps.inputs._table_numbers import NumberReader
from module_maps.inputs._table_target import Task, read_targets, with_targets
from trainer import BaseTrainer, BatchTransform, DataError, SampleRandom, prediction_columns

_log = logging.getLogger("modmap")

#: What `ComponentFactory.create_dataset` gives as the name of the data set.
dataset_name_option = "path"

#: YAML reads the name of a column such as 2024 as a number.
Name = Annotated[str, BeforeValidator(lambda name: str(name) if type(name) is int else name)]
Names = Annotated[
    tuple[Name, ...], BeforeValidator(lambda given: [given] if type(given) in (str, int) else given)
]
Decimal = Literal[".", ","] | None
Sheet = NonNegativeInt | str | None

#: The test split that was made along with a trainer's train split, so the file is read once.
_waiting: WeakKeyDictionary[BaseTrainer, "Rows | None"] = WeakKeyDictionary()


class Rows(TensorDataset):
    """Samples are (numbers, places of the categories, target): one-hot rows would fill memory."""

    def __init__(self, spec: dict[str, Any], arrays: Sequence[np.ndarray]) -> None:
        numbers, places, targets = map(torch.from_numpy, arrays)
        if spec["task"] == "regression":
            # float32 would lose the differences between values that lie far from 0.
            is_far = abs(spec["target"]["mean"]) > 1e3 * spec["target"]["scale"]
            targets = targets[:, None].to(torch.float64 if is_far else torch.float32)
        super().__init__(numbers, places, targets)
        self.spec = spec
        self.notes: list[str] = []
        self.val: Rows | None = None

    def hold_out(self, fraction: float) -> tuple["Rows", "Rows | None"]:
        """They were set aside before anything was fitted."""
        return self, self.val

    def fingerprint(self) -> str:
        """With the scaling, without which other data might look the same."""
        digest = hashlib.sha256(json.dumps(self.spec).encode())
        for tensor in self.tensors:
            digest.update(tensor.numpy().data)
        return digest.hexdigest()


def get_input_dataset(
    self: BaseTrainer,
    split: str,
    *,
    path: Path,
    target: Name,
    test_path: Path | None = None,
    test_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.2,
    task: Task | None = None,
    ignore: Names = (),
    categorical: Names = (),
    numeric: Names = (),
    max_categories: PositiveInt = 500,
    date_format: str | None = None,
    sep: str | None = None,
    decimal: Decimal = None,
    header: Header = "infer",
    encoding: str | None = None,
    sheet: Sheet = None,
) -> Rows | None:
    read = functools.partial(
        read_table, sep=sep, decimal=decimal, header=header, encoding=encoding, sheet=sheet
    )
    if split == "val":
        return None
    if self.other_data is not None:
        changed = self.other_data.options
        scored = path if "path" in changed and "test_path" not in changed else test_path or path
        spec = self.data_spec
        if "target" in changed:
            spec = spec | {"target": spec["target"] | {"name": target}}
        return _scored_rows(read, scored, spec, date_format)
    if split == "test" and self in _waiting:
        return _waiting.pop(self)
    val = self.opts["input"]["val"]
    fractions = {"test": 0 if test_path else test_fraction, "val": 0 if val is True else val}
    choices = Choices(target, task, ignore, categorical, numeric, date_format, max_categories)
    table = read(path, expected=[target])
    fitted = fit_table(table, choices, {k: v for k, v in fractions.items() if v}, self.opts["seed"])
    spec = fitted.spec | ({"unnamed_columns": len(table.names)} if header is None else {})
    del table  # Its text is several times the size of the tensors.
    arrays = *encode(spec["features"], fitted.values), fitted.targets
    parts = {k: Rows(spec, [each[rows] for each in arrays]) for k, rows in fitted.rows.items()}
    test = _scored_rows(read, test_path, spec, date_format) if test_path else parts.get("test")
    if split == "test":
        return test
    _waiting[self] = test
    parts["train"].notes, parts["train"].val = fitted.notes, parts.get("val")
    return parts["train"]


def get_model_input_fun(self: BaseTrainer, dataset: Rows) -> dict[str, Any]:
    for note in dataset.notes if self.rank == 0 else ():
        _log.info("%s", note)
    return dataset.spec


def gen_input_builder_fun(self: BaseTrainer, dataset: Any, is_train: bool) -> BatchTransform:
    (width,) = self.data_spec["input_shape"]

    def transform(batch: list[Tensor], random: SampleRandom) -> list[Tensor]:
        inputs, places, targets = batch
        if places.shape[1]:
            inputs = functional.pad(inputs, (0, width - inputs.shape[1]))
            inputs.scatter_add_(1, places.clamp(min=0).long(), (places >= 0).float())
        return [inputs, targets]

    return BatchTransform(transform)


def make_predictions(
    self: BaseTrainer,
    source: str,
    *,
    date_format: str | None = None,
    sep: str | None = None,
    decimal: Decimal = None,
    header: Header = "infer",
    encoding: str | None = None,
    sheet: Sheet = None,
) -> dict[str, list[Any]]:
    """The columns that training took for ids are passed on, to tell the rows apart."""
    spec = self.data_spec
    read = functools.partial(
        read_table, sep=sep, decimal=decimal, header=header, encoding=encoding, sheet=sheet
    )
    table = _read_like_training(read, Path(source).expanduser(), spec, keep_empty_rows=True)
    inputs = _encoded(NumberReader(table), spec, date_format)
    prediction = self.predict_dataset(Rows(spec, [*inputs, np.zeros(len(table), np.int64)]))
    names = [name for name in spec["identifiers"] if len(table.matches(name)) == 1]
    return {name: table.text(name).tolist() for name in names} | prediction_columns(
        prediction, spec
    )


def _read_like_training(
    read: Callable[..., Table], path: Path, spec: dict[str, Any], keep_empty_rows: bool = False
) -> Table:
    target = spec["target"]["name"]
    expected = [target, *(feature["name"] for feature in spec["features"])]
    table = read(path, expected=expected, keep_empty_rows=keep_empty_rows)
    names = [str(position) for position in range(spec.get("unnamed_columns", 0))]
    if not names or len(table.names) == len(names):
        return table
    if len(table.names) != len(names) - 1:
        raise DataError(f"{path} has {len(table.names)} columns, but training had {len(names)}")
    return replace(table, names=[name for name in names if name != target])


def _encoded(reader: NumberReader, spec: dict[str, Any], date_format: str | None) -> Any:
    features = spec["features"]
    return encode(features, [read_feature(reader, each, date_format) for each in features])


def _scored_rows(
    read: Callable[..., Table], path: Path, spec: dict[str, Any], date_format: str | None
) -> Rows:
    whole = _read_like_training(read, path, spec)
    table = with_targets(whole, spec["target"]["name"], spec.get("classes", []))
    if len(table) < len(whole):
        _log.info("Left out %d rows of %s that have no target.", len(whole) - len(table), path.name)
    reader = NumberReader(table)
    return Rows(spec, [*_encoded(reader, spec, date_format), read_targets(reader, spec)])
