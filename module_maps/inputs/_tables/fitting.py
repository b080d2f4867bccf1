"""Splits a table, and fits its data_spec to the training rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from module_maps.inputs._holding_out import quantile_strata, stratified
from module_maps.inputs._tables.copies import copied_rows, reunited
from module_maps.inputs._tables.encoding import laid_out, width_of
from module_maps.inputs._tables.features import (
    ID_NAME,
    IDENTIFIER,
    Feature,
    Fitter,
    LeftOut,
    scaling_of,
)
from module_maps.inputs._tables.file import Table
from module_maps.inputs._tables.numbers import NumberReader, unit_of
from module_maps.inputs._tables.target import (
    Task,
    choose_task,
    classes_in,
    listed,
    read_targets,
    with_targets,
)
from trainer import DataError

_SHOWN_PROBLEMS = 8


@dataclass(frozen=True)
class Choices:
    """The options that say how to learn from a table."""

    target: str
    task: Task | None
    ignore: Sequence[str]
    categorical: Sequence[str]
    numeric: Sequence[str]
    date_format: str | None
    max_categories: int
    keeps_copies_together: bool


class Fitted(NamedTuple):
    spec: dict[str, Any]
    #: For each feature, and for the target, the values of every row.
    values: list[np.ndarray]
    targets: np.ndarray
    #: The rows of each split.
    rows: dict[str, np.ndarray]
    #: What the user should be told.
    notes: list[str]


def fit_table(whole: Table, choices: Choices, fractions: dict[str, float], seed: int) -> Fitted:
    """Each of the `fractions` is held out of what those before it left."""
    name = whole.find(choices.target)
    table = with_targets(whole, name, [] if choices.task == "regression" else None)
    reader = NumberReader(table)
    spec, notes = _describe_target(reader, name, choices)
    if len(table) < len(whole):
        notes.append(f"Left out {len(whole) - len(table):,} rows that have no target.")
    targets = read_targets(reader, spec)
    strata = quantile_strata(targets) if spec["task"] == "regression" else targets.astype(np.int16)
    rows = {"train": np.arange(len(table))}
    copies = _copies(table, name, choices) if fractions and choices.keeps_copies_together else None
    for split, fraction in fractions.items():
        left = rows["train"]
        is_held = stratified(strata[left], fraction, seed, split)
        if copies is not None:
            drawn, is_held = is_held, reunited(is_held, copies[left], strata[left])
            if (is_held != drawn).any():
                spec["copies"] = len(copies) - 1 - int(copies.max())
        if not is_held.any():
            cure = "input.test_fraction=0" if split == "test" else "input.val=null"
            raise DataError(f"{table.path} has too few rows to hold any out: set {cure}")
        rows[split], rows["train"] = left[is_held], left[~is_held]
    if spec["task"] == "regression":
        scaling = scaling_of(targets[rows["train"]])
        # float32 would lose the differences between values that lie far from 0.
        is_far = abs(scaling["mean"]) > 1e3 * scaling["scale"]
        spec["target"] |= scaling | {"dtype": "float64" if is_far else "float32"}
    features, values, left_out = _fit_features(reader, name, rows["train"], choices)
    _refuse_total_row(table, [*values, targets] if spec["task"] == "regression" else values)
    spec |= {
        "input_shape": [sum(map(width_of, features))],
        "features": features,
        "identifiers": left_out.get(IDENTIFIER, []),
    }
    for kind, title in (("number", "Numbers"), ("date", "Dates"), ("category", "Categories")):
        if names := [each["name"] for each in features if each["kind"] == kind]:
            notes.append(f"{title}: {listed(names)}.")
    notes += [f"Left out as {why}: {listed(names)}." for why, names in left_out.items()]
    if "copies" in spec:
        notes.append(f"Rows that repeat another, and stay in its split: {spec['copies']:,}.")
    notes.append(f"Rows: {', '.join(f'{len(each):,} {split}' for split, each in rows.items())}.")
    return Fitted(spec, values, targets, rows, notes)


def _describe_target(
    reader: NumberReader, name: str, choices: Choices
) -> tuple[dict[str, Any], list[str]]:
    table = reader.table
    as_written = name in map(table.find, choices.categorical)
    if choices.task:
        task, why = choices.task, "input.task says so"
    elif as_written:
        task, why = "classification", f"input.categorical lists {name!r}"
    else:
        task, evidence = choose_task(reader, name)
        other = "regression" if task == "classification" else "classification"
        cure = "" if evidence == "holds text" else f" (for {other}: input.task={other})"
        why = f"the target {name!r} {evidence}{cure}"
    note = f"{task.capitalize()}, since {why}."
    if task == "regression":
        unit = unit_of(table.column(name))
        return {"task": task, "target": {"name": name, "unit": unit}, "target_shape": [1]}, [note]
    # Each class keeps a row to train on, so these are the classes of the training rows too.
    classes = classes_in(table, name, as_written)
    target = {"name": name, "as_written": as_written}
    spec = {"task": task, "target": target, "classes": classes, "num_classes": len(classes)}
    return spec, [note, f"Classes: {listed(classes)}."]


def _ignored(table: Table, choices: Choices) -> set[str]:
    return {each for name in choices.ignore for each in table.matches(name) or [table.find(name)]}


def _copies(table: Table, target: str, choices: Choices) -> np.ndarray | None:
    """Without the ids, since a copy often has one of its own."""
    ignored = _ignored(table, choices)
    return copied_rows(
        [
            column
            for name, column in zip(table.names, table.columns, strict=True)
            if name == target or not (name in ignored or ID_NAME.fullmatch(name))
        ]
    )


def _fit_features(
    reader: NumberReader, target: str, rows: np.ndarray, choices: Choices
) -> tuple[list[Feature], list[np.ndarray], dict[str, list[str]]]:
    table = reader.table
    ignored = _ignored(table, choices)
    categorical, numeric = (
        {*map(table.find, names)} for names in (choices.categorical, choices.numeric)
    )
    fitter = Fitter(reader, rows, categorical, numeric, choices.date_format, choices.max_categories)
    features, values, problems = [], [], []
    left_out = defaultdict(list)
    for name in dict.fromkeys(table.names):
        if name == target or name in ignored:
            continue
        try:
            feature, column = fitter.fit(name)
        except LeftOut as why:
            left_out[str(why)].append(name)
        except DataError as problem:
            problems.append(str(problem))
        else:
            features.append(feature)
            values.append(column)
    if problems:
        raise DataError("\n".join(problems[:_SHOWN_PROBLEMS]))
    if not features:
        reasons = "".join(f"; left out as {why}: {listed(each)}" for why, each in left_out.items())
        raise DataError(f"{table.path} has no column to predict {target!r} from{reasons}")
    return laid_out(features), values, left_out


def _refuse_total_row(table: Table, columns: Sequence[np.ndarray]) -> None:
    """It would pass for one more sample, and ruin the scaling."""
    for column in columns:
        if column.dtype.kind == "f" and np.isfinite(column[-1]):
            above = column[:-1]
            is_sum = np.isclose(np.nansum(above), column[-1], rtol=1e-4, atol=0)
            if is_sum and (above > 0).sum() >= 8 and not (above < 0).any():
                raise DataError(
                    f"{table.place(len(table) - 1)} holds the total of the rows above: delete it"
                )
