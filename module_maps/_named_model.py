"""The pretrained model that a run's opts name, and the tokenizer that goes with the run."""

import os
from collections.abc import Mapping
from typing import Any

from module_maps._hub import load
from module_maps._revisions import revision_for
from trainer import BaseTrainer, DataError, OptsError


def named_model(trainer: BaseTrainer | None) -> tuple[str, str | None] | None:
    """The `model_name` and `revision` of the model `hf`; None for another model."""
    if trainer is None or not isinstance(model := trainer.opts["model"]["model_name_py"], Mapping):
        return None
    if model["name"].partition("/")[0] not in ("hf", "module_maps.models.hf"):
        return None
    return model["model_name"], revision_for(trainer, model["model_name"], model.get("revision"))


def tokenizer_name(trainer: BaseTrainer, option: str | None) -> str:
    if option is not None:
        return option
    if model := named_model(trainer):
        return model[0]
    raise OptsError("this model brings no tokenizer: add input.tokenizer=NAME")


def hub_name(name: str) -> str | None:
    """For data_spec, which a folder's path would change when the project moves."""
    return None if os.path.isabs(name) else name


def load_tokenizer(trainer: BaseTrainer | None, name: str) -> Any:
    """At the model's revision, if it is the model's own."""
    model = named_model(trainer)
    revision = model[1] if model and model[0] == name else None
    tokenizer = load("AutoTokenizer", name, revision, "tokenizer")
    # Given a model's config alone, transformers makes a tokenizer that knows no words.
    if len(tokenizer) <= len(tokenizer.all_special_tokens) + 1:
        raise DataError(f"{name} has no tokenizer. Save one there with save_pretrained.")
    return tokenizer


def load_tokenizer_of(trainer: BaseTrainer) -> Any:
    """That of a saved run. Paths in the opts follow a project that moves; data_spec's don't."""
    saved = trainer.data_spec["tokenizer"]
    if saved and os.path.isabs(saved) and not os.path.isdir(saved) and named_model(trainer):
        saved = None
    option = trainer.opts["input"]["input_name_py"].get("tokenizer")
    return load_tokenizer(trainer, tokenizer_name(trainer, option or saved))
