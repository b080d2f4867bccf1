"""Token files of any size, as windows for a language model. `modmap tokenize` makes them.

`path` is their folder. A batch is (ids, next ids), each of shape (batch, context). `context` is by
default 1024, and never more than the model's positions. The last `test_fraction` of the tokens is
the test split: by default a twentieth, and then at most a million tokens. A prompt needs the
tokenizer that made the shards: `tokenizer` says where it is, if its folder has moved.
"""

import dataclasses
import hashlib
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional
from torch.utils.data import Dataset

from module_maps._hub import NameOrFolder
from module_maps._labels import NO_TARGET
from module_maps._named_model import load_tokenizer_of, named_model
from module_maps._writing import written_text
from module_maps.inputs._other_data import check_is_named
from module_maps.inputs._shards.documents import tokenize_files
from module_maps.inputs._shards.files import Manifest, Shards, check_unused, write_shards
from module_maps.inputs._tokens import (
    encode,
    fitted_length,
    opened,
    opening_ids,
    tokenizer_for,
)
from trainer import BaseTrainer, DataError

#: What `ComponentFactory.create_dataset` gives as the name of the data set.
dataset_name_option = "path"

#: The fingerprint reads this many evenly spaced stretches, of this many tokens.
_PROBES = 256


@dataclasses.dataclass(frozen=True)
class TokenWindows(Dataset[tuple[Tensor, Tensor]]):
    """Windows that tile the tokens from `start` to `stop`. The last one is padded."""

    shards: Shards
    start: int
    stop: int
    spec: dict[str, Any]

    larger_than_memory = True

    def __len__(self) -> int:
        return len(range(self.start, self.stop - 1, self.spec["context"]))

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        context, known = self.spec["context"], self.spec["vocab_size"]
        first = range(self.start, self.stop - 1, context)[index]
        tokens = self.shards.read(first, min(first + context + 1, self.stop))
        if tokens.max() >= known:
            raise DataError(
                f"token {first + tokens.argmax():,} of the shards is {tokens.max()}, but the "
                f"tokenizer {self.spec['tokenizer']} has only {known} ids"
            )
        ids, padding = torch.from_numpy(tokens), (0, context + 1 - len(tokens))
        return functional.pad(ids[:-1], padding), functional.pad(ids[1:], padding, value=NO_TARGET)

    def hold_out(self, fraction: float) -> tuple["TokenWindows", "TokenWindows"]:
        """The end, since a random window would share its document with those trained on."""
        cut = self.stop - max(2, round((self.stop - self.start) * fraction))
        return dataclasses.replace(self, stop=cut), dataclasses.replace(self, start=cut)

    def fingerprint(self) -> str:
        layout = self.shards.manifest.sha256, self.start, self.stop, self.spec["context"]
        digest = hashlib.sha256(repr(layout).encode())
        for at in np.linspace(self.start, max(self.start, self.stop - _PROBES), _PROBES, dtype=int):
            digest.update(self.shards.read(int(at), min(int(at) + _PROBES, self.stop)).tobytes())
        return digest.hexdigest()


def get_input_dataset(
    self: BaseTrainer,
    split: str,
    *,
    path: Path | None = None,
    context: PositiveInt | None = None,
    test_fraction: Annotated[float, Field(ge=0, lt=1)] | None = None,
) -> TokenWindows | None:
    if path is None:
        raise DataError("token_shards needs the option path: add input.path=FOLDER")
    is_other = self.other_data is not None
    if not is_other and (split == "val" or (split == "test" and test_fraction == 0)):
        return None
    shards = Shards(path)
    context = fitted_length(self, "context", context, 1024, split == "train")
    if is_other:
        check_is_named(self, path, "path")
        _check_same_ids(self, path, shards.manifest, self.data_spec["tokenizer"])
        return TokenWindows(shards, 0, len(shards), {**self.data_spec, "context": context})
    if split == "train" and (model := named_model(self)):
        _check_same_ids(self, path, shards.manifest, model[0])
    spec = shards.manifest.model_dump(include={"tokenizer", "vocab_size", "end_token_id"})
    whole = TokenWindows(shards, 0, len(shards), {**spec, "context": context})
    if test_fraction is None:
        test_fraction = min(0.05, 1_000_000 / max(len(shards), 1))
    return whole.hold_out(test_fraction)[split == "test"] if test_fraction else whole


def get_model_input_fun(self: BaseTrainer, dataset: TokenWindows) -> dict[str, Any]:
    return dataset.spec


def continue_text(
    self: BaseTrainer,
    prompt: str,
    length: int,
    temperature: float,
    *,
    tokenizer: NameOrFolder | None = None,
) -> str:
    loaded = load_tokenizer_of(self)  # It reads `tokenizer` from the opts, as an export does.
    opening = opened(encode(loaded, [prompt])[0], opening_ids(loaded), loaded.eos_token_id)
    return written_text(self, loaded, opening, length, temperature)


def make_shards(
    files: Sequence[Path], tokenizer: str, to: Path, field: str = "text", shard_tokens: int = 10**8
) -> Manifest:
    """What `modmap tokenize` does."""
    check_unused(to)
    name = str(Path(tokenizer).absolute()) if Path(tokenizer).is_dir() else tokenizer
    loaded = tokenizer_for(None, name)
    runs = filter(None, tokenize_files(files, loaded, field))
    if (first := next(runs, None)) is None:
        raise DataError(f"there is no text in {', '.join(map(str, files))}")
    return write_shards(itertools.chain([first], runs), to, name, loaded, shard_tokens)


def _check_same_ids(trainer: BaseTrainer, path: Path, manifest: Manifest, wanted: str) -> None:
    if manifest.tokenizer == wanted or not (known := _vocabulary(trainer, wanted)):
        return
    if own := _vocabulary(trainer, manifest.tokenizer):
        fits = all(own.get(token, number) == number for token, number in known.items())
    else:
        fits = manifest.vocab_size == len(known)
    if not fits:
        raise DataError(
            f"{path} was made with the tokenizer {manifest.tokenizer}, whose ids aren't those of "
            f"{wanted}. Make it again with --tokenizer {wanted}."
        )


def _vocabulary(trainer: BaseTrainer, name: str) -> dict[str, int]:
    """Empty for a model's folder that holds no tokenizer, or one that has moved."""
    try:
        return tokenizer_for(trainer, name).get_vocab()
    except DataError:
        return {}
