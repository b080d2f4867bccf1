"""A UTF-8 text file, as windows of characters for a language model.

A batch is (ids, next ids), each of shape (batch, context). The last `test_fraction` of the text is
the test split. Training windows begin every `stride` characters (default: `context`), and
evaluation predicts each character once. With no `path`, the text is the `download`, or with
`python_docs` the language reference that Python carries for `help()`. Its topics overlap, so
only `python_docs: distinct`, which keeps each line once, gives a fair test split.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional
from torch.utils.data import TensorDataset

from module_maps._labels import NO_TARGET
from module_maps._writing import check_characters, written_characters
from module_maps.inputs._download import Download, fetch
from module_maps.inputs._other_data import check_is_named
from trainer import BaseTrainer, DataError, read_text

#: What `ComponentFactory.create_dataset` gives as the name of the data set.
dataset_name_option = "path"

PythonDocs = bool | Literal["distinct"]


class TextWindows(TensorDataset):
    """With no `stride`, the windows tile the text and the last one is padded."""

    def __init__(self, ids: Tensor, vocabulary: str, context: int, stride: int | None) -> None:
        self._ids, self.vocabulary, self.context, self._stride = ids, vocabulary, context, stride
        needed = 2 if stride is None else context + 1
        if len(ids) < needed:
            raise DataError(
                f"the text is too short: the {'held-out' if stride is None else 'train'} split "
                f"has {len(ids)} characters, and needs at least {needed}"
            )
        inputs, targets = ids[:-1], ids[1:]
        if stride is None:
            padding = 0, -len(inputs) % context
            inputs = functional.pad(inputs, padding)
            targets = functional.pad(targets, padding, value=NO_TARGET)
        super().__init__(
            *(each.unfold(0, context, stride or context) for each in (inputs, targets))
        )

    def hold_out(self, fraction: float) -> tuple["TextWindows", "TextWindows"]:
        """The end of the text, since random windows would overlap those trained on."""
        cut = int(len(self._ids) * (1 - fraction))
        return (
            TextWindows(self._ids[:cut], self.vocabulary, self.context, self._stride),
            TextWindows(self._ids[cut:], self.vocabulary, self.context, None),
        )


def get_input_dataset(
    self: BaseTrainer,
    split: str,
    *,
    path: Path | None = None,
    context: PositiveInt = 64,
    stride: PositiveInt | None = None,
    test_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.1,
    download: Download | None = None,
    python_docs: PythonDocs = False,
) -> TextWindows | None:
    if self.other_data is not None:
        check_is_named(self, path, "path")
        text, vocabulary = _read(path, download, python_docs), self.data_spec["vocabulary"]
        check_characters(text, vocabulary, str(path or "what is to be scored"))
        ids, _ = _encode(vocabulary + text)
        return TextWindows(ids[len(vocabulary) :], vocabulary, context, None)
    if split == "val" or (split == "test" and not test_fraction):
        return None
    whole = TextWindows(*_encode(_read(path, download, python_docs)), context, stride or context)
    return whole.hold_out(test_fraction)[split == "test"] if test_fraction else whole


def get_model_input_fun(self: BaseTrainer, dataset: TextWindows) -> dict[str, Any]:
    vocabulary = dataset.vocabulary
    return {"vocab_size": len(vocabulary), "context": dataset.context, "vocabulary": vocabulary}


def continue_text(self: BaseTrainer, prompt: str, length: int, temperature: float) -> str:
    return written_characters(self, prompt, length, temperature)


def _read(path: Path | None, download: Download | None, python_docs: PythonDocs) -> str:
    if path is None and download is None:
        if not python_docs:
            raise DataError("text needs the option path: add input.path=FILE")
        from pydoc_data.topics import topics

        text = "\n".join(dict.fromkeys(topics.values()))
        if python_docs == "distinct":
            text = "\n".join(dict.fromkeys(line.strip() for line in text.splitlines()))
        return text
    if path is None:
        assert download is not None
        path = fetch(download, "input.path=FILE")
    if not (text := read_text(path)):
        raise DataError(f"{path} is empty")
    return text


def _encode(text: str) -> tuple[Tensor, str]:
    codes = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    is_used = np.bincount(codes) > 0
    ids = (np.cumsum(is_used) - 1)[codes]
    return torch.from_numpy(ids), "".join(map(chr, np.flatnonzero(is_used)))
