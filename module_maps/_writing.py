"""Has a language model write, a token at a time."""

from typing import Any

import torch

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
