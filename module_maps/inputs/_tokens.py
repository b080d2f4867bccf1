"""What the inputs that feed tokens to a language model have in common."""

import functools
import logging
from typing import Any

import torch

from module_maps._hub import is_from_transformers, load_config, load_tokenizer, named_model, quietly
from module_maps._writing import written_ids
from trainer import BaseTrainer, DataError, OptsError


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
        config = load_config(*model).get_text_config()
        positions = getattr(config, "max_position_embeddings", None)
    else:
        positions = (trainer.opts["model"]["model_name_py"] or {}).get("context")
    if not isinstance(positions, int) or not 0 < positions < (wanted or default):
        return wanted or default
    if wanted and is_told:
        logging.getLogger("modmap").info(
            "input.%s is %d, not %d: the model has no more positions.", option, positions, wanted
        )
    return positions


def written_text(
    trainer: BaseTrainer, tokenizer: Any, opening: list[int], length: int, temperature: float
) -> str:
    """What the model writes after the ids `opening`, up to the end token."""
    write = _generated_ids if is_from_transformers(trainer.model) else written_ids
    new = write(trainer, opening, length, temperature, trainer.data_spec["end_token_id"])
    # Decoded alone, the first new word could lose its space.
    before, whole = (
        tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        for ids in (opening, opening + new)
    )
    return whole[len(before) :]


def _generated_ids(
    trainer: BaseTrainer, opening: list[int], length: int, temperature: float, end: int
) -> list[int]:
    """As `written_ids`, but with transformers' cache, and as far as the model has positions."""
    model: Any = trainer.model
    config = model.config.get_text_config()
    positions = getattr(config, "max_position_embeddings", None) or len(opening) + length
    if len(opening) >= positions:
        raise DataError(f"the prompt has {len(opening)} tokens, and the model takes {positions}")
    ids = torch.tensor([opening], device=trainer.device)
    generate = functools.partial(
        model.generate,
        input_ids=ids,
        attention_mask=torch.ones_like(ids),
        max_new_tokens=min(length, positions - len(opening)),
        eos_token_id=end,
        pad_token_id=end,
        use_cache=True,
        # A model may pad its vocabulary.
        suppress_tokens=list(range(trainer.data_spec["vocab_size"], config.vocab_size)) or None,
        do_sample=temperature > 0,
        temperature=temperature or 1.0,
        # In place of what the model's own generation config may say.
        top_k=0,
        top_p=1.0,
        repetition_penalty=1.0,
        num_beams=1,
    )
    with quietly():
        new = trainer.call_model(generate)[0, len(opening) :].tolist()
    return new[:-1] if new[-1] == end else new
