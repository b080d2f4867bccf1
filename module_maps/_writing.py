"""Has a language model write, a token at a time."""

import functools
from typing import Any

import torch

from module_maps._hub import quietly
from module_maps._transformers import (
    is_from_transformers,
    positions_of,
    without_generation_settings,
)
from trainer import BaseTrainer, DataError


def written_ids(
    trainer: BaseTrainer, opening: list[int], length: int, temperature: float, end: Any = None
) -> list[int]:
    """At most `length` ids after `opening`, up to but not including the id `end`."""
    spec, ids = trainer.data_spec, torch.tensor([opening], device=trainer.device)
    count = spec.get("vocab_size") or len(spec["vocabulary"])
    with trainer.evaluating():
        for _ in range(length):
            returned = trainer.call_model(trainer.model, ids[:, -spec["context"] :])
            # A model may pad its vocabulary.
            scores = getattr(returned, "logits", returned)[:, -1, :count].float()
            if temperature:
                chosen = torch.multinomial((scores / temperature).softmax(1), 1)
            else:
                chosen = scores.argmax(1, keepdim=True)
            if end is not None and chosen.item() == end:
                break
            ids = torch.cat([ids, chosen], 1)
    return ids[0, len(opening) :].tolist()


def written_characters(trainer: BaseTrainer, prompt: str, length: int, temperature: float) -> str:
    vocabulary = trainer.data_spec["vocabulary"]
    check_characters(prompt, vocabulary, "the prompt")
    opening = prompt or ("\n" if "\n" in vocabulary else vocabulary[0])
    ids = written_ids(trainer, [*map(vocabulary.index, opening)], length, temperature)
    return "".join(vocabulary[each] for each in ids)


def check_characters(text: str, vocabulary: str, label: str) -> None:
    if unknown := "".join(sorted(set(text) - set(vocabulary))):
        raise DataError(f"{label} has characters that the text hasn't: {unknown[:50]!r}")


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
    positions = positions_of(config) or len(opening) + length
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
        top_k=0,
    )
    # Whatever it isn't told, it would take from the model: penalties, least lengths, beams.
    with quietly(), without_generation_settings(model):
        new = trainer.call_model(generate)[0, len(opening) :].tolist()
    return new[:-1] if new[-1] == end else new
