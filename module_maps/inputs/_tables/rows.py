"""A table's rows as a data set, and later files read by what training fitted."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import TensorDataset

from module_maps.inputs._tables.encoding import encode, read_feature
from module_maps.inputs._tables.file import Table
from module_maps.inputs._tables.later_files import read_later_table
from module_maps.inputs._tables.numbers import NumberReader
from module_maps.inputs._tables.options import Layout
from module_maps.inputs._tables.target import read_targets, with_targets
from trainer import DataError

_log = logging.getLogger("modmap")


class Rows(TensorDataset):
    """Samples are (numbers, places of the categories, target): one-hot rows would fill memory."""

    def __init__(self, spec: dict[str, Any], arrays: Sequence[np.ndarray]) -> None:
        numbers, places, targets = map(torch.from_numpy, arrays)
        if spec["task"] == "regression":
            targets = targets[:, None].to(getattr(torch, spec["target"]["dtype"]))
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


def read_like_training(
    layout: Layout, path: Path, spec: dict[str, Any], keep_empty_rows: bool = False
) -> Table:
    target = spec["target"]["name"]
    expected = [target, *(feature["name"] for feature in spec["features"])]
    table = read_later_table(
        path, expected=expected, keep_empty_rows=keep_empty_rows, **layout._asdict()
    )
    names = [str(position) for position in range(spec.get("unnamed_columns", 0))]
    if not names or len(table.names) == len(names):
        return table
    if len(table.names) != len(names) - 1:
        raise DataError(f"{path} has {len(table.names)} columns, but training had {len(names)}")
    return replace(table, names=[name for name in names if name != target])


def encoded(reader: NumberReader, spec: dict[str, Any], date_format: str | None) -> Any:
    features = spec["features"]
    return encode(features, [read_feature(reader, each, date_format) for each in features])


def scored_rows(layout: Layout, path: Path, spec: dict[str, Any], date_format: str | None) -> Rows:
    whole = read_like_training(layout, path, spec)
    table = with_targets(whole, spec["target"]["name"], spec.get("classes", []))
    if len(table) < len(whole):
        _log.info("Left out %d rows of %s that have no target.", len(whole) - len(table), path.name)
    reader = NumberReader(table)
    return Rows(spec, [*encoded(reader, spec, date_format), read_targets(reader, spec)])
