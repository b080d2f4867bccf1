"""A CSV, TSV, Parquet or xlsx file, whose column `target` is predicted from the others.

The target decides between classification and regression, unless `task` does. Numbers and dates
are standardised and categories are one-hot, as fitted to the training rows. A batch is (inputs,
labels), or (inputs, values of shape (batch, 1)) in the target's own units. Without `test_path`,
`test_fraction` of the rows is held out, by seed and stratified; copies stay on one side.

`sep`, `decimal`, `header` and `encoding` are as in pandas; the first three are found in the file
if left out. `ignore`, `categorical` and `numeric` are lists of columns.
"""

import logging
from pathlib import Path
from typing import Annotated, Any
from weakref import WeakKeyDictionary

import numpy as np
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional

from module_maps._data_spec import spec_of
from module_maps.inputs._other_data import scored_source
from module_maps.inputs._tables.encoding import encode
from module_maps.inputs._tables.file import read_table
from module_maps.inputs._tables.fitting import Choices, fit_table
from module_maps.inputs._tables.header import Header
from module_maps.inputs._tables.numbers import NumberReader
from module_maps.inputs._tables.options import Decimal, Layout, Name, Names, Sheet
from module_maps.inputs._tables.rows import Rows, encoded, read_like_training, scored_rows
from module_maps.inputs._tables.target import Task
from trainer import BaseTrainer, BatchTransform, SampleRandom, prediction_columns

_log = logging.getLogger("modmap")

#: What `ComponentFactory.create_dataset` gives as the name of the data set.
dataset_name_option = "path"

#: The test split that was made along with a trainer's train split, so the file is read once.
_waiting: WeakKeyDictionary[BaseTrainer, Rows | None] = WeakKeyDictionary()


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
    layout = Layout(sep, decimal, header, encoding, sheet)
    if split == "val":
        return None
    if self.other_data is not None:
        scored, spec = scored_source(self, path, test_path, "sheet"), self.data_spec
        if "target" in self.other_data.options:
            spec = spec | {"target": spec["target"] | {"name": target}}
        return scored_rows(layout, scored, spec, date_format)
    if split == "test" and self in _waiting:
        return _waiting.pop(self)
    val = self.opts["input"]["val"]
    fractions = {"test": 0 if test_path else test_fraction, "val": 0 if val is True else val}
    # A stored run goes on with the split that it began with, even one that parted copies.
    saved = spec_of(self)
    together = "features" not in saved or "copies" in saved
    choices = Choices(
        target, task, ignore, categorical, numeric, date_format, max_categories, together
    )
    table = read_table(path, expected=[target], **layout._asdict())
    fitted = fit_table(table, choices, {k: v for k, v in fractions.items() if v}, self.opts["seed"])
    spec = fitted.spec | ({"unnamed_columns": len(table.names)} if header is None else {})
    if spec["task"] == "regression" and _learns_standardised(self):
        spec["output_scaling"] = {key: spec["target"][key] for key in ("mean", "scale", "dtype")}
    del table  # Its text is several times the size of the tensors.
    arrays = *encode(spec["features"], fitted.values), fitted.targets
    parts = {k: Rows(spec, [each[rows] for each in arrays]) for k, rows in fitted.rows.items()}
    test = scored_rows(layout, test_path, spec, date_format) if test_path else parts.get("test")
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
    layout = Layout(sep, decimal, header, encoding, sheet)
    table = read_like_training(layout, Path(source).expanduser(), spec, keep_empty_rows=True)
    inputs = encoded(NumberReader(table), spec, date_format)
    prediction = self.predict_dataset(Rows(spec, [*inputs, np.zeros(len(table), np.int64)]))
    names = [name for name in spec["identifiers"] if len(table.matches(name)) == 1]
    return {name: table.text(name).tolist() for name in names} | prediction_columns(
        prediction, spec
    )


def _learns_standardised(trainer: BaseTrainer) -> bool:
    """Any other forward pass teaches the model the target as it is."""
    forward = trainer.opts["model"]["forward_pass_py"] or {}
    return forward.get("name") in ("tabular", "module_maps.forward_passes.tabular")
