"""What the inputs that feed tokens to a language model have in common."""

import logging
from typing import Any

from module_maps._hub import load_config
from module_maps._named_model import load_tokenizer, named_model
from module_maps._transformers import positions_of
from trainer import BaseTrainer, OptsError


def tokenizer_for(trainer: BaseTrainer | None, name: str) -> Any:
    """That of a causal model."""
    tokenizer = load_tokenizer(trainer, name)
    if tokenizer.eos_token_id is None:
        raise OptsError(f"the tokenizer {name} has no end token: name that of a causal model")
    return tokenizer


def encode(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    """The ids of the texts themselves, with nothing put around them."""
    if not texts:
        return []
    settings = {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
    return tokenizer(texts, **settings)["input_ids"]


def opening_ids(tokenizer: Any) -> list[int]:
    """The token that the tokenizer puts before a text, if it does."""
    first = tokenizer("a")["input_ids"][:1]
    return first if first == [tokenizer.bos_token_id] else []


def opened(ids: list[int], opening: list[int], end: int) -> list[int]:
    """With the opening once. A model needs some token to go on from."""
    return (ids if ids[: len(opening)] == opening else opening + ids) or [end]


def fitted_length(
    trainer: BaseTrainer, option: str, wanted: int | None, default: int, is_told: bool
) -> int:
    """The option's value, but never more than the model has positions for."""
    if model := named_model(trainer):
        positions = positions_of(load_config(*model))
    else:
        positions = (trainer.opts["model"]["model_name_py"] or {}).get("context")
    if not isinstance(positions, int) or not 0 < positions < (wanted or default):
        return wanted or default
    if wanted and is_told:
        logging.getLogger("modmap").info(
            "input.%s is %d, not %d: the model has no more positions.", option, positions, wanted
        )
    return positions
