"""Tokenizes files in bounded memory. A text file is a document, and so is a JSON line."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from module_maps.inputs._json_lines import JSON_LINES, read_json_lines
from module_maps.inputs._tokens import encode, opened, opening_ids
from trainer import DataError, text_pieces

#: In characters: what is tokenized at once, and how much of that again with the next stretch.
_STRETCH, _OVERLAP = 1 << 17, 1 << 12
#: The fewest tokens on which two stretches must agree, and how many overlaps are tried for that.
_AGREED, _TRIES = 32, 64


def tokenize_files(files: Iterable[Path], tokenizer: Any, field: str) -> Iterator[list[int]]:
    """Runs of ids, with the end token after each document. Empty documents are left out."""
    opening, end = opening_ids(tokenizer), tokenizer.eos_token_id

    def document(runs: Iterable[list[int]]) -> Iterator[list[int]]:
        last: list[int] = []
        for run in filter(None, runs):
            yield run if last else opened(run, opening, end)
            last = run
        if last and last[-1] != end:
            yield [end]

    for file in files:
        if file.suffix.lower() not in JSON_LINES:
            yield from document(_in_stretches(tokenizer, text_pieces(file, _STRETCH)))
            continue
        for texts in _batches(_read_field(file, field)):
            if len(texts[0]) > _STRETCH:
                starts = range(0, len(texts[0]), _STRETCH)
                stretches = (texts[0][at : at + _STRETCH] for at in starts)
                yield from document(_in_stretches(tokenizer, stretches))
            else:
                runs = (run for ids in encode(tokenizer, texts) for run in document([ids]))
                yield list(itertools.chain.from_iterable(runs))


def _in_stretches(tokenizer: Any, stretches: Iterable[str]) -> Iterator[list[int]]:
    """The ids of the whole text. Tokens near a cut may be wrong on either side of it, so stretches
    overlap, and are joined in the middle of the tokens on which they agree."""
    text, given, enough = "", 0, 0
    for stretch in stretches:
        if len(text) > max(enough, _OVERLAP + _TRIES):
            [ids] = encode(tokenizer, [text])
            enough = 2 * len(text)  # With nowhere to join, try again only after as much again.
            for overlap in range(_OVERLAP, _OVERLAP + _TRIES):
                [tail] = encode(tokenizer, [text[-overlap:]])
                if (agreed := _common_end(ids[given:], tail)) >= _AGREED:
                    yield ids[given : -(agreed // 2)]
                    text, given, enough = text[-overlap:], len(tail) - agreed // 2, 0
                    break
        text += stretch
    yield encode(tokenizer, [text])[0][given:]


def _common_end(left: list[int], right: list[int]) -> int:
    pairs = zip(reversed(left), reversed(right), strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _read_field(path: Path, field: str) -> Iterator[str]:
    for line, record in read_json_lines(path):
        if not isinstance(text := record.get(field), str):
            raise DataError(
                f'{path}, line {line}: no text under "{field}". Name its key with --field; '
                f"the line has {', '.join(map(repr, record)) or 'none'}."
            )
        yield text


def _batches(texts: Iterable[str]) -> Iterator[list[str]]:
    """Of at most a stretch in all, but for a longer text, which comes alone."""
    batch: list[str] = []
    size = 0
    for text in filter(None, texts):
        if batch and size + len(text) > _STRETCH:
            yield batch
            batch, size = [], 0
        batch.append(text)
        size += len(text) + 16  # Each text costs the tokenizer something, however short.
    if batch:
        yield batch
