"""Images in MNIST's file format, gzipped or not.

`folder` holds files named like train-images-idx3-ubyte and t10k-labels-idx1-ubyte. A batch is
(images, labels), the images in [0, 1] with shape (batch, channels, height, width). In training,
`flip` mirrors half of them and `shift` moves each by up to that many pixels.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from pydantic import NonNegativeInt
from torch import Tensor
from torch.nn import functional
from torch.utils.data import TensorDataset

from module_maps.inputs._download import Download, fetch
from module_maps.inputs._idx_format import find_file, read_idx, read_shape
from trainer import BaseTrainer, BatchTransform, DataError, SampleRandom, prediction_columns

#: What `ComponentFactory.create_dataset` gives as the name of the data set.
dataset_name_option = "folder"


class IdxImages(TensorDataset):
    """Samples are (image of bytes, label)."""

    def __init__(self, images_file: Path, labels_file: Path, num_classes: int) -> None:
        images, labels = read_idx(images_file), read_idx(labels_file)
        if images.ndim not in (3, 4) or 0 in images.shape[1:] or labels.ndim != 1:
            raise DataError(
                f"{images_file.name} and {labels_file.name} should hold images and labels, but "
                f"their shapes are {tuple(images.shape)} and {tuple(labels.shape)}"
            )
        if len(images) != len(labels):
            raise DataError(
                f"{images_file} has {len(images)} images, but {labels_file.name} has "
                f"{len(labels)} labels"
            )
        super().__init__(_channels_first(images), labels.long())
        self.num_classes = num_classes


def get_input_dataset(
    self: BaseTrainer, split: str, *, folder: Path | None = None, download: Sequence[Download] = ()
) -> IdxImages | None:
    if folder is not None:
        try:
            files = [file for file in folder.iterdir() if file.is_file()]
        except OSError as error:
            raise DataError(f"can't read the folder {folder}: {error.strerror}") from None
    elif download:
        files = [fetch(each, "input.folder=FOLDER") for each in download]
    else:
        raise DataError("idx_images needs the option folder: add input.folder=FOLDER")
    images, labels = find_file(files, split, "images"), find_file(files, split, "labels")
    if images and labels:
        dataset = IdxImages(images, labels, _count_classes(files))
        _check_same_size(images, find_file(files, "train", "images") or images)
        return dataset
    if images or labels or split == "train":
        prefix = "t10k" if split == "test" else split
        missing = f"{prefix}-labels-idx1-ubyte" if images else f"{prefix}-images-idx3-ubyte"
        raise DataError(f"{folder or 'the download'} has no file like {missing} or {missing}.gz")
    return None


def get_model_input_fun(self: BaseTrainer, dataset: IdxImages) -> dict[str, Any]:
    return {"input_shape": dataset.tensors[0].shape[1:], "num_classes": dataset.num_classes}


def gen_input_builder_fun(
    self: BaseTrainer,
    dataset: Any,
    is_train: bool,
    *,
    flip: bool = False,
    shift: NonNegativeInt = 0,
) -> BatchTransform:
    def transform(batch: list[Tensor], random: SampleRandom) -> list[Tensor]:
        images, labels = batch
        if is_train and (flip or shift):
            images = _flipped_and_shifted(images, random, flip, shift)
        return [images / 255, labels]

    return BatchTransform(transform)


def make_predictions(self: BaseTrainer, source: str) -> dict[str, list[Any]]:
    images, wanted = read_idx(Path(source).expanduser()), tuple(self.data_spec["input_shape"])
    if images.ndim not in (3, 4) or _channels_first(images).shape[1:] != wanted:
        raise DataError(f"{source} should hold images of {wanted}; its shape is {images.shape[:]}")
    dataset = TensorDataset(_channels_first(images), torch.zeros(len(images), dtype=torch.long))
    return prediction_columns(self.predict_dataset(dataset), self.data_spec)


def _channels_first(images: Tensor) -> Tensor:
    return images[:, None] if images.ndim == 3 else images.movedim(3, 1).contiguous()


def _count_classes(files: Sequence[Path]) -> int:
    """Over every split, since a rare class may be only among the samples that are scored."""
    found = (find_file(files, split, "labels") for split in ("train", "val", "test"))
    return 1 + max(int(read_idx(file).numpy().max(initial=0)) for file in found if file)


def _check_same_size(images_file: Path, train_file: Path) -> None:
    own, trained = read_shape(images_file)[1:], read_shape(train_file)[1:]
    if own != trained:
        raise DataError(f"{images_file} has images of {own}, but {train_file.name} of {trained}")


def _flipped_and_shifted(images: Tensor, random: SampleRandom, flip: bool, shift: int) -> Tensor:
    """Both are a choice of rows and columns from the padded image, so one gather does them."""
    count, channels, height, width = images.shape
    corners = random.integers(0, 2 * shift + 1, 2)
    rows = corners[:, :1] + torch.arange(height, device=images.device)
    columns = corners[:, 1:] + torch.arange(width, device=images.device)
    if flip:
        columns = torch.where(random.uniform(1) < 0.5, columns.flip(1), columns)
    pixels = rows[:, :, None] * (width + 2 * shift) + columns[:, None, :]
    padded = functional.pad(images, [shift] * 4).flatten(2)
    return padded.gather(2, pixels.view(count, 1, -1).expand(-1, channels, -1)).view(images.shape)
