"""Texts and their classes: the columns `text` and `target` of a table or of JSON Lines.

A table is CSV, TSV, Parquet or xlsx, read as the input `table` reads it. A batch is (a mapping of
`input_ids` and `attention_mask`, labels), padded to its longest text. The `tokenizer` is by default
the model's. Texts are cut to `max_length` tokens, by default 512, or to the model's limit.
Without `test_path`, `test_fraction` of each class is held out, by seed.
"""

import functools
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from module_maps._hub import NameOrFolder
from module_maps._named_model import hub_name, load_tokenizer, load_tokenizer_of, tokenizer_name
from module_maps.collators.padding import padding
from module_maps.inputs._json_lines import JSON_LINES
from module_maps.inputs._labelled_texts.dataset import LabelledTexts, tokenized, vocabulary_checksum
from module_maps.inputs._labelled_texts.reading import classes_of, labels_of, read_columns
from module_maps.inputs._other_data import scored_source
from module_maps.inputs._tables.file import Table
from module_maps.inputs._tables.header import Header
from module_maps.inputs._tables.options import Name, Sheet
from module_maps.inputs._tables.target import listed, with_targets
from module_maps.inputs._tokens import fitted_length
from trainer import BaseTrainer, DataError, prediction_columns

#: What `ComponentFactory.create_dataset` gives as the name of the data set.
dataset_name_option = "path"

_FILE_SUFFIXES = (*JSON_LINES, ".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".gz")

_log = logging.getLogger("modmap")


def get_input_dataset(
    self: BaseTrainer,
    split: str,
    *,
    path: Path,
    text: Name = "text",
    target: Name = "label",
    test_path: Path | None = None,
    test_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.2,
    tokenizer: NameOrFolder | None = None,
    max_length: Annotated[int, Field(ge=3)] | None = None,
    sep: str | None = None,
    header: Header = "infer",
    encoding: str | None = None,
    sheet: Sheet = None,
) -> LabelledTexts | None:
    if split == "val" or (split == "test" and not (test_path or test_fraction or self.other_data)):
        return None
    # Once for each file: without test_path, the test split is made of the training file again.
    is_told = bool(split == "train" or test_path or self.other_data)
    layout = {"sep": sep, "header": header, "encoding": encoding, "sheet": sheet}

    def read(file: Path, classes: list[str] | None = None, is_told: bool = is_told) -> Table:
        whole = read_columns(file, [text, target], is_later=classes is not None, **layout)
        table = with_targets(whole, target, classes)
        if (table.text(text) == "").all():
            raise DataError(f"{file}: the text column {text!r} is empty")
        if is_told and (unlabelled := len(whole) - len(table)):
            _log.info("Left out %d rows of %s that have no target.", unlabelled, file.name)
        return table

    if self.other_data is not None:
        scored = scored_source(self, path, test_path, "sheet")
        loaded, spec = _saved_tokenizer(self), dict(self.data_spec)
        if "max_length" in self.other_data.options:
            spec["context"] = _context(self, loaded, max_length, is_told)
        table = read(scored, spec["classes"])
    else:
        loaded, spec = _chosen_tokenizer(self, tokenizer)
        spec["context"] = _context(self, loaded, max_length, split == "train")
        if split == "test" and test_path:
            saved = self.data_spec and self.data_spec["classes"]
            classes = saved or classes_of(read(path, is_told=False), target)
            table = read(test_path, classes)
        else:
            table = read(path)
            classes = classes_of(table, target)
        spec |= {"num_classes": len(classes), "classes": classes}
    labels = labels_of(table, target, spec["classes"])
    ids = _ids(loaded, table.text(text).tolist(), spec, table.path.name if is_told else None)
    whole = LabelledTexts(ids, labels, spec, self.opts["seed"])
    if self.other_data or test_path or not test_fraction:
        return whole
    return whole.hold_out(test_fraction, "test")[split == "test"]


def get_model_input_fun(self: BaseTrainer, dataset: LabelledTexts) -> dict[str, Any]:
    classes = dataset.spec["classes"]
    _log.info(
        "Training on %d texts of %d classes: %s.", len(dataset), len(classes), listed(classes)
    )
    return dataset.spec


def gen_input_builder_fun(self: BaseTrainer, dataset: Any, is_train: bool) -> Callable[..., Any]:
    return functools.partial(padding, value=self.data_spec["pad_token_id"])


def make_predictions(
    self: BaseTrainer,
    source: str,
    *,
    text: Name = "text",
    sep: str | None = None,
    header: Header = "infer",
    encoding: str | None = None,
    sheet: Sheet = None,
) -> dict[str, list[Any]]:
    """For the texts in a file, or for `source` itself."""
    file, texts, origin = os.path.expanduser(source), [source.strip()], "the input"
    # A mistyped name must not be classified as if it were a text.
    is_a_name = source.lower().endswith(_FILE_SUFFIXES) and (" " not in source or os.sep in source)
    if is_a_name or os.path.isfile(file):
        layout = {"sep": sep, "header": header, "encoding": encoding, "sheet": sheet}
        table = read_columns(Path(file), [text], is_later=True, **layout, keep_empty_rows=True)
        texts, origin = table.text(text).tolist(), table.path.name
    ids = _ids(_saved_tokenizer(self), texts, self.data_spec, origin)
    dataset = LabelledTexts(ids, np.zeros(len(ids), np.int64), self.data_spec, 0)
    return {"text": texts, **prediction_columns(self.predict_dataset(dataset), self.data_spec)}


def _chosen_tokenizer(trainer: BaseTrainer, option: str | None) -> tuple[Any, dict[str, Any]]:
    """With what data_spec says of it."""
    name = tokenizer_name(trainer, option)
    tokenizer = load_tokenizer(trainer, name)
    pad = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    if pad is None:
        raise DataError(f"the tokenizer {name} has neither a pad token nor an end token")
    return tokenizer, {
        "tokenizer": hub_name(name),
        "vocabulary_checksum": vocabulary_checksum(tokenizer),
        "vocab_size": len(tokenizer),
        "pad_token_id": pad,
    }


def _saved_tokenizer(trainer: BaseTrainer) -> Any:
    tokenizer = load_tokenizer_of(trainer)
    if vocabulary_checksum(tokenizer) != trainer.data_spec["vocabulary_checksum"]:
        raise DataError(
            f"the tokenizer {tokenizer.name_or_path} has other tokens than the one that the run "
            "was trained with. Name that one in input.tokenizer."
        )
    return tokenizer


def _context(trainer: BaseTrainer, tokenizer: Any, wanted: int | None, is_told: bool) -> int:
    """RoBERTa's config counts two positions that it can't use, as its tokenizer knows."""
    fitted = fitted_length(trainer, "max_length", wanted, 512, is_told)
    return min(fitted, tokenizer.model_max_length)


def _ids(tokenizer: Any, texts: list[str], spec: dict[str, Any], origin: str | None) -> list[bytes]:
    ids, cut = tokenized(tokenizer, texts, spec)
    if cut and origin:
        _log.info("Cut %d of %d texts in %s to %d tokens.", cut, len(ids), origin, spec["context"])
    return ids
