"""Labelled texts as token ids."""

import hashlib
import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from module_maps.inputs._holding_out import stratified_with_copies

_TEXTS_AT_ONCE = 4096


@dataclass(eq=False, repr=False)
class LabelledTexts(Dataset[tuple[dict[str, Tensor], int]]):
    #: Each text's ids, as the bytes of int32s.
    ids: list[bytes]
    labels: np.ndarray
    spec: dict[str, Any]
    seed: int

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> tuple[dict[str, Tensor], int]:
        ids = torch.from_numpy(np.frombuffer(self.ids[index], np.int32).astype(np.int64))
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids)}, int(self.labels[index])

    @property
    def sample_lengths(self) -> np.ndarray:
        return np.array([len(each) // 4 for each in self.ids])

    def hold_out(
        self, fraction: float, split: str = "val"
    ) -> tuple["LabelledTexts", "LabelledTexts"]:
        """By ids, so that texts which the model can't tell apart count as copies."""
        is_held = stratified_with_copies(self.ids, self.labels, fraction, self.seed, split)
        return self._take(~is_held), self._take(is_held)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(json.dumps(self.spec["classes"]).encode())
        for part in (self.sample_lengths.tobytes(), self.labels.tobytes(), *self.ids):
            digest.update(part)
        return digest.hexdigest()

    def _take(self, is_kept: np.ndarray) -> "LabelledTexts":
        rows = np.flatnonzero(is_kept)
        return replace(self, ids=[self.ids[row] for row in rows], labels=self.labels[rows])


def tokenized(tokenizer: Any, texts: list[str], spec: dict[str, Any]) -> tuple[list[bytes], int]:
    """The ids, and how many texts were cut to the context."""
    result, cut, limit = [], 0, spec["context"]
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        chunk = texts[start : start + _TEXTS_AT_ONCE]
        rows = tokenizer(chunk, verbose=False)["input_ids"]
        if too_long := [row for row, ids in enumerate(rows) if len(ids) > limit]:
            # By the tokenizer, which keeps the tokens that it puts around a text.
            again = tokenizer([chunk[row] for row in too_long], truncation=True, max_length=limit)
            for row, ids in zip(too_long, again["input_ids"], strict=True):
                rows[row] = ids
        cut += len(too_long)
        # GPT-2 makes no token of an empty text, and a model needs one.
        result += [np.array(ids or [spec["pad_token_id"]], np.int32).tobytes() for ids in rows]
    return result, cut


def vocabulary_checksum(tokenizer: Any) -> str:
    return hashlib.sha256(json.dumps(sorted(tokenizer.get_vocab().items())).encode()).hexdigest()
