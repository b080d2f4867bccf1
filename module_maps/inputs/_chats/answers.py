"""Turns chats into tokens, with targets only for the answers."""

import copy
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from module_maps._labels import NO_TARGET
from module_maps.inputs._chats.formats import PlainFormat
from module_maps.inputs._chats.reading import Chat
from module_maps.inputs._holding_out import stratified_with_copies
from module_maps.inputs._tokens import encode, opened, opening_ids

_CHATS_AT_ONCE = 256
#: The characters before a piece that may change its tokens.
_REACH = 64


class Answers(Dataset[tuple[Tensor, Tensor]]):
    """Samples are (ids, next ids). A chat that is left with no answer gives none."""

    def __init__(
        self, chats: Sequence[Chat], style: PlainFormat, spec: dict[str, Any], seed: int
    ) -> None:
        self.spec, self._seed = spec, seed
        #: How many samples were cut, and how many chats had no answer, or lost it to the cut.
        self.cut = self.unanswered = self.cut_away = 0
        answered = [chat for chat in chats if chat.answers]
        self.unanswered = len(chats) - len(answered)
        self._samples: list[np.ndarray] = []
        for pieces in tokenized(answered, style):
            sample = _with_targets(pieces, spec["end_token_id"])
            # The last target is one of the `context` tokens too.
            trained = np.flatnonzero(sample[1, : spec["context"] - 1] != NO_TARGET)
            if len(trained):
                self.cut += sample.shape[1] >= spec["context"]
                self._samples.append(sample[:, : trained[-1] + 1].copy())
            else:
                self.cut_away += 1
        self.answer_tokens = sum(int((each[1] != NO_TARGET).sum()) for each in self._samples)

    @property
    def sample_lengths(self) -> np.ndarray:
        return np.array([sample.shape[1] for sample in self._samples])

    def hold_out(self, fraction: float) -> tuple["Answers", "Answers"]:
        contents = [sample.tobytes() for sample in self._samples]
        is_held = stratified_with_copies(contents, None, fraction, self._seed, "val")
        kept, held = copy.copy(self), copy.copy(self)
        kept._samples = list(itertools.compress(self._samples, ~is_held))
        held._samples = list(itertools.compress(self._samples, is_held))
        return kept, held

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        ids, next_ids = torch.from_numpy(self._samples[index].astype(np.int64))
        return ids, next_ids

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.sample_lengths.tobytes())
        for sample in self._samples:
            digest.update(sample.tobytes())
        return digest.hexdigest()


def tokenized(chats: Sequence[Chat], style: PlainFormat) -> Iterator[list[list[int]]]:
    """The ids of each piece of each chat. No token spans two pieces.

    So a prompt has the very ids that it has when the model is asked. A later piece has those that
    it has in running text, unless a token would reach back from there into the piece before.
    """
    tokenizer = style.tokenizer
    # A template writes the opening token itself, if the model wants one.
    opening = [] if style.template else opening_ids(tokenizer)
    for start in range(0, len(chats), _CHATS_AT_ONCE):
        written = [style.pieces(chat) for chat in chats[start : start + _CHATS_AT_ONCE]]
        joints = [
            (before[-_REACH:], piece)
            for pieces in written
            for before, piece in itertools.pairwise(pieces)
        ]
        firsts, later = encode(tokenizer, [each[0] for each in written]), _after(tokenizer, joints)
        for first, pieces in zip(firsts, written, strict=True):
            first = opened(first, opening, tokenizer.eos_token_id)
            yield [first, *itertools.islice(later, len(pieces) - 1)]


def _after(tokenizer: Any, joints: list[tuple[str, str]]) -> Iterator[list[int]]:
    heads = encode(tokenizer, [before for before, _ in joints])
    wholes = encode(tokenizer, [before + piece for before, piece in joints])
    for (_, piece), head, whole in zip(joints, heads, wholes, strict=True):
        if whole[: len(head)] != head:
            # After a token that joins nothing: alone, some tokenizers would give it a space.
            head, whole = encode(tokenizer, [tokenizer.eos_token, tokenizer.eos_token + piece])
        yield whole[len(head) :]


def _with_targets(pieces: list[list[int]], end: int) -> np.ndarray:
    """The ids, and under each the next one if that is in an answer.

    The end token is the target after each answer, whether or not the template writes one there.
    """
    lengths = [len(piece) for piece in pieces]
    sample = np.full((2, sum(lengths)), NO_TARGET, np.int32)
    sample[0] = list(itertools.chain.from_iterable(pieces))
    bounds = np.cumsum(lengths).reshape(-1, 2)
    for start, stop in bounds:
        sample[1, start - 1 : stop - 1] = sample[0, start:stop]
    sample[1, bounds[:, 1] - 1] = end
    return sample
