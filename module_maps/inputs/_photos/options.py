"""Chooses the preprocessing of a new run: the options, over the backbone's own."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from module_maps._preprocessing import Preprocessing, as_pair
from module_maps.inputs._photos.backbones import backbone_preprocessing, model_reference
from module_maps.inputs._photos.decoding import read_rgb
from trainer import BaseTrainer, DataError, OptsError

_PHOTOS_MEASURED = 9
#: Their first linear layer grows with the image's area.
_FLATTENING_MODELS, _THEIR_SIZE = ("convnet", "mlp"), (64, 64)


def choose_preprocessing(
    trainer: BaseTrainer, files: Sequence[Path], size: int | tuple[int, int] | None, **options: Any
) -> Preprocessing:
    """An option that is None keeps its default. Another `size` takes the resize along with it."""
    chosen = backbone_preprocessing(trainer) or _without_a_backbone(trainer, files)
    if size is not None:
        chosen = _at_size(chosen, as_pair(size))
    chosen = replace(chosen, **{key: value for key, value in options.items() if value is not None})
    if any(whole < part for whole, part in zip(chosen.uncropped_size, chosen.size, strict=True)):
        raise OptsError(
            f"image_folder: images resized to {chosen.resize} can't be cropped to {chosen.size}. "
            "Raise input.resize, or lower input.size."
        )
    return chosen


def _without_a_backbone(trainer: BaseTrainer, files: Sequence[Path]) -> Preprocessing:
    """ImageNet's, but small images stay as small as they are."""
    usual, sides = Preprocessing(), []
    if model_reference(trainer)[0] in _FLATTENING_MODELS:
        usual = _at_size(usual, _THEIR_SIZE)
    for file in files[:: max(1, len(files) // _PHOTOS_MEASURED)]:
        with suppress(DataError):  # Decoding them all names every bad one.
            sides.append(min(read_rgb(file).size))
    side = statistics.median_high(sides or usual.size)
    return usual if side >= usual.size[0] else replace(usual, size=(side, side), resize=side)


def _at_size(own: Preprocessing, size: tuple[int, int]) -> Preprocessing:
    rows, columns = (
        whole * new // old
        for whole, new, old in zip(own.uncropped_size, size, own.size, strict=True)
    )
    resize = max(rows, columns) if isinstance(own.resize, int) else (rows, columns)
    return replace(own, size=size, resize=resize)
