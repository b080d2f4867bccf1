"""What the report shows of a language model: how it goes on from a few samples' openings."""

import functools
from collections.abc import Callable
from typing import Any

from module_maps._labels import NO_TARGET
from module_maps._named_model import load_tokenizer_of
from module_maps._writing import written_ids, written_text
from module_maps.forward_passes._pairs import split_pair
from trainer import BaseTrainer

_TEMPERATURE = 0.8
_OPENING = 24
_CHARACTERS, _TOKENS = 160, 40
_MOST_SHOWN = 600


def can_write(spec: dict[str, Any]) -> bool:
    has_characters = isinstance(spec.get("vocabulary"), str) and "context" in spec
    return "num_classes" not in spec and (has_characters or "end_token_id" in spec)


class Texts:
    least, most = 1, 3
    splits: tuple[str, ...] = ("test", "val", "train")

    def __init__(self, trainer: BaseTrainer, spec: dict[str, Any]) -> None:
        self._trainer, self._vocabulary = trainer, spec.get("vocabulary")
        self._context, self._texts = spec.get("context", 0), list[dict[str, str]]()

    def look(self, indices: list[int], batch: Any, forward: Callable[[], dict[str, Any]]) -> bool:
        ids, targets = split_pair(batch)
        # A chat's prompt is all that comes before its first target.
        first = int((targets[0] != NO_TARGET).int().argmax())
        opening = ids[0, : first + 1 if first else min(_OPENING, self._context // 2 + 1)].tolist()
        prompt, written = self._continued(opening)
        shown = "…" * (len(prompt) > _MOST_SHOWN) + prompt[-_MOST_SHOWN:]
        self._texts.append({"prompt": shown, "written": written})
        return True

    def findings(self) -> dict[str, Any]:
        return {"texts": self._texts, "temperature": _TEMPERATURE}

    def _continued(self, opening: list[int]) -> tuple[str, str]:
        if (characters := self._vocabulary) is None:
            written = written_text(self._trainer, self._tokenizer, opening, _TOKENS, _TEMPERATURE)
            return self._tokenizer.decode(opening), written
        new = written_ids(self._trainer, opening, _CHARACTERS, _TEMPERATURE)
        return "".join(characters[n] for n in opening), "".join(characters[n] for n in new)

    @functools.cached_property
    def _tokenizer(self) -> Any:
        return load_tokenizer_of(self._trainer)
