"""The report, and `length` characters that a language model writes after `prompt`.

A `temperature` of 0 always takes the likeliest character.
"""

from typing import Any

from pydantic import NonNegativeFloat, PositiveInt

from module_maps._data_spec import spec_of
from module_maps._writing import check_characters, written_characters
from module_maps.outputs._page import with_report
from trainer import BaseTrainer, DataError


def check_output(self: BaseTrainer, *, prompt: str = "") -> None:
    spec = spec_of(self)
    if not {"vocabulary", "context"} <= spec.keys():
        raise DataError("text_sample needs an input with a vocabulary and a context, such as text")
    check_characters(prompt, spec["vocabulary"], "output.prompt")


def assembleAllOutputs(
    self: BaseTrainer,
    *,
    prompt: str = "",
    length: PositiveInt = 300,
    temperature: NonNegativeFloat = 0.8,
) -> dict[str, Any]:
    sample = prompt + written_characters(self, prompt, length, temperature)
    return with_report(self, {**BaseTrainer.assembleAllOutputs(self), "sample": sample})
