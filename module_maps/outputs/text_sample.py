"""The report, and `length` characters that a language model writes after `prompt`.

A `temperature` of 0 always takes the likeliest character.
"""

from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveInt

from module_maps.outputs._page import with_report
from trainer import BaseTrainer, DataError


def check_output(self: BaseTrainer, *, prompt: str = "") -> None:
    spec = self.data_spec if isinstance(self.data_spec, dict) else {}
    if not {"vocabulary", "context"} <= spec.keys():
        raise DataError("text_sample needs an input with a vocabulary and a context, such as text")
    if unknown := sorted(set(prompt) - set(spec["vocabulary"])):
        raise DataError(f"output.prompt has characters that the text hasn't: {''.join(unknown)!r}")


def assembleAllOutputs(
    self: BaseTrainer,
    *,
    prompt: str = "",
    length: PositiveInt = 300,
    temperature: NonNegativeFloat = 0.8,
) -> dict[str, Any]:
    vocabulary, context = self.data_spec["vocabulary"], self.data_spec["context"]
    opening = prompt or ("\n" if "\n" in vocabulary else vocabulary[0])
    ids = torch.tensor([[vocabulary.index(character) for character in opening]], device=self.device)
    with self.evaluating():
        for _ in range(length):
            logits = self.call_model(self.model, ids[:, -context:])
            scores = logits[:, -1, : len(vocabulary)].float()  # A model may pad its vocabulary.
            if temperature:
                chosen = torch.multinomial((scores / temperature).softmax(1), 1)
            else:
                chosen = scores.argmax(1, keepdim=True)
            ids = torch.cat([ids, chosen], 1)
    sample = prompt + "".join(vocabulary[each] for each in ids[0, len(opening) :].tolist())
    return with_report(self, {**BaseTrainer.assembleAllOutputs(self), "sample": sample})
