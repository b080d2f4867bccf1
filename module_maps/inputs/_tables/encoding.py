"""Turns the columns of a table into a model's input, by features that are already fitted."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from module_maps.inputs._tables.categories import category_codes
from module_maps.inputs._tables.dates import read_dates
from module_maps.inputs._tables.features import Feature
from module_maps.inputs._tables.numbers import NumberReader

_log = logging.getLogger("modmap")

#: In standard deviations: where an infinity is put, and the furthest that any value may lie.
_INFINITY, _FURTHEST = 5.0, 1e4


def read_feature(reader: NumberReader, feature: Feature, date_format: str | None) -> np.ndarray:
    """The values of a fitted feature in another table."""
    table, name = reader.table, feature["name"]
    if feature["kind"] == "date":
        return read_dates(table, name, date_format or feature["format"])[0]
    if feature["kind"] == "number":
        return reader.read(name, trained_unit=feature["unit"])
    column = table.text(name)
    codes = category_codes(column, feature["categories"], feature["as_written"])
    if len(unseen := np.flatnonzero(codes < 0)):
        _log.info(
            "%s: %r is not among the categories learnt for %r. Such cells (%d) count as none of "
            "them.",
            *(table.place(unseen[0]), column[unseen[0]][:60], name, len(unseen)),
        )
    return codes


def width_of(feature: Feature) -> int:
    if feature["kind"] == "category":
        return len(feature["categories"])
    return 1 + feature["has_empty_flag"] + 2 * len(feature.get("cycles", ()))


def laid_out(features: Sequence[Feature]) -> list[Feature]:
    """Each with the `offset` at which it begins in the model's input: numbers, then categories."""
    offsets, offset = {}, 0
    for feature in sorted(features, key=lambda each: each["kind"] == "category"):
        offsets[feature["name"]], offset = offset, offset + width_of(feature)
    return [feature | {"offset": offsets[feature["name"]]} for feature in features]


def encode(features: Sequence[Feature], values: Sequence[np.ndarray]) -> tuple[Any, Any]:
    """The scaled numbers, and for each category its place in the model's input or -1."""
    numbers, places = [], []
    for feature, column in zip(features, values, strict=True):
        if feature["kind"] == "category":
            places.append(np.where(column < 0, -1, column + feature["offset"]))
            continue
        scaled = (column - feature["mean"]) / feature["scale"]
        parts = [np.nan_to_num(scaled, posinf=_INFINITY, neginf=-_INFINITY)]
        parts[0].clip(-_FURTHEST, _FURTHEST, out=parts[0])
        parts += [np.isnan(column)] if feature["has_empty_flag"] else []
        for days in feature.get("cycles", ()):
            parts += [np.nan_to_num(wave(2 * np.pi * column / days)) for wave in (np.sin, np.cos)]
        numbers += [part.astype(np.float32) for part in parts]

    def by_row(columns: list[np.ndarray], dtype: Any) -> np.ndarray:
        return np.array(columns, dtype).reshape(len(columns), len(values[0])).T.copy()

    return by_row(numbers, np.float32), by_row(places, np.int32)
