"""Photos in a subfolder for each class, with or without train/, val/ and test/ above those.

With no test/, val/ is the test split, unless the run validates on it; failing that,
`test_fraction` of each class is held out. Each photo is resized to `resize` (its shorter side,
or a height and width), cropped to `size`, and normalised by `mean` and `std`. All of these
default to the pretrained model's own. In training, `random_crop` moves the crop off the centre,
and `flip` mirrors half of the images. Photos are decoded once, before training, and `cache` is a
folder that keeps the result for later runs.
"""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.utils.data import Subset

from module_maps._preprocessing import Interpolation, Preprocessing
from module_maps.inputs._other_data import check_is_named
from module_maps.inputs._photos.cache import checksums_of
from module_maps.inputs._photos.dataset import Photo, PhotoSet, labelled, stratified
from module_maps.inputs._photos.files import ByClass, find_splits, photos_under
from module_maps.inputs._photos.options import choose_preprocessing
from trainer import BaseTrainer, BatchTransform, DataError, SampleRandom, prediction_columns

#: What `ComponentFactory.create_dataset` gives as the name of the data set.
dataset_name_option = "folder"

_log = logging.getLogger("modmap")


def get_input_dataset(
    self: BaseTrainer,
    split: str,
    *,
    folder: Path,
    test_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.2,
    size: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None,
    resize: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None,
    interpolation: Interpolation | None = None,
    mean: tuple[float, float, float] | None = None,
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None,
    cache: Path | None = None,
) -> PhotoSet | None:
    seed, tells = self.opts["seed"], split == "train" or self.other_data is not None
    splits = find_splits(folder, warn=tells)
    if "val" in splits and "test" not in splits and self.opts["input"]["val"] is not True:
        splits["test"] = splits.pop("val")
        if tells:
            _log.info("There is no test folder, so the val folder is the test split.")
    elif "val" in splits and split == "train" and self.opts["input"]["val"] is not True:
        _log.info("The val folder isn't used. To validate on it, add input.val=true.")

    if self.other_data is not None:
        if "test" not in splits:
            check_is_named(self, folder, "folder")
        classes = self.data_spec["classes"]
        photos = labelled(splits.get("test") or splits.get("val") or splits["train"], classes)
    else:
        classes = _classes(folder, splits)
        photos = _photos_of(split, splits, classes, test_fraction, seed)
    if not photos:
        return None
    preprocessing = Preprocessing.saved_in(self.data_spec) or choose_preprocessing(
        self,
        [file for files in splits["train"].values() for file in files],
        size,
        resize=resize,
        interpolation=interpolation,
        mean=mean,
        std=std,
    )
    return PhotoSet(photos, classes, preprocessing, seed, cache)


def get_model_input_fun(self: BaseTrainer, dataset: Any) -> dict[str, Any]:
    whole: Any = dataset.dataset if isinstance(dataset, Subset) else dataset
    classes, (height, width) = whole.classes, whole.preprocessing.size
    _log.info(
        "Training on %d images of %d classes, at %d by %d pixels.",
        *(len(dataset), len(classes), height, width),
    )
    return {
        "input_shape": [3, height, width],
        "num_classes": len(classes),
        "classes": classes,
        "preprocessing": asdict(whole.preprocessing),
    }


def gen_input_builder_fun(
    self: BaseTrainer, dataset: Any, is_train: bool, *, random_crop: bool = True, flip: bool = False
) -> BatchTransform:
    how = _saved_preprocessing(self)
    mean, std = torch.tensor([how.mean, how.std], device=self.device)[:, :, None, None]
    scale, shift = 1 / (255 * std), -mean / std
    (top, left), (height, width) = how.centre_corner(*how.uncropped_size), how.size

    def transform(batch: list[Tensor], random: SampleRandom) -> list[Tensor]:
        images, labels = batch
        if is_train and random_crop:
            images = _random_crops(images, height, width, random)
        else:
            images = images[:, :, top : top + height, left : left + width]
        if is_train and flip:
            images = torch.where(random.uniform(1, 1, 1) < 0.5, images.flip(3), images)
        return [images.float().mul_(scale).add_(shift), labels]

    return BatchTransform(transform)


def make_predictions(self: BaseTrainer, source: str) -> dict[str, list[Any]]:
    """For one image, or for all the images in a folder and its subfolders."""
    path = Path(source).expanduser()
    files = photos_under(path) if path.is_dir() else [path]
    photos = [Photo(file, 0, each) for file, each in zip(files, checksums_of(files), strict=True)]
    cache = self.opts["input"]["input_name_py"].get("cache")
    dataset = PhotoSet(
        photos, self.data_spec["classes"], _saved_preprocessing(self), 0, cache and Path(cache)
    )
    columns = prediction_columns(self.predict_dataset(dataset), self.data_spec)
    return {"file": list(map(str, files)), **columns}


def _classes(folder: Path, splits: dict[str, ByClass]) -> list[str]:
    if "train" not in splits:
        raise DataError(f"{folder} has no train folder with a subfolder for each class")
    classes = sorted(splits["train"])
    if len(classes) < 2:
        raise DataError(
            f"{folder} has images of only one class, {classes[0]!r}. Give input.folder the folder "
            "that holds a subfolder for each class."
        )
    return classes


def _photos_of(
    split: str, splits: dict[str, ByClass], classes: list[str], test_fraction: float, seed: int
) -> list[Photo]:
    if split == "val" or "test" in splits or not test_fraction:
        return labelled(splits.get(split, {}), classes)
    photos = labelled(splits["train"], classes)
    kept, held_out = stratified(photos, test_fraction, f"test {seed}")
    if split == "train":
        _log.info("There is no test folder, so %d images are held out to test on.", len(held_out))
    return [photos[row] for row in (kept if split == "train" else held_out)]


def _saved_preprocessing(trainer: BaseTrainer) -> Preprocessing:
    if (saved := Preprocessing.saved_in(trainer.data_spec)) is None:
        raise DataError("image_folder needs the preprocessing that it saves in data_spec")
    return saved


def _random_crops(images: Tensor, height: int, width: int, random: SampleRandom) -> Tensor:
    """One gather from a view of all the possible crops."""
    crops = images.unfold(2, height, 1).unfold(3, width, 1)
    tops, lefts = (random.integers(0, choices) for choices in crops.shape[2:4])
    return crops[torch.arange(len(images), device=images.device), :, tops, lefts]
