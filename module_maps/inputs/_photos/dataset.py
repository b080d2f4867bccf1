"""Labelled photos: choosing a part of them, and their decoded data set."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils.data import Subset, TensorDataset

from module_maps._preprocessing import Preprocessing
from module_maps.inputs._photos.cache import checksums_of, decoded
from module_maps.inputs._photos.files import ByClass, label_of


@dataclass(frozen=True)
class Photo:
    file: Path
    label: int
    checksum: bytes


def labelled(by_class: ByClass, classes: Sequence[str]) -> list[Photo]:
    labels = {name: label_of(name, classes, files[0]) for name, files in by_class.items()}
    pairs = [(file, labels[name]) for name in sorted(by_class) for file in by_class[name]]
    checksums = checksums_of([file for file, _ in pairs])
    return [Photo(*pair, checksum) for pair, checksum in zip(pairs, checksums, strict=True)]


def stratified(photos: Sequence[Photo], fraction: float, seed: str) -> tuple[list[int], list[int]]:
    """The rows to train on, and those held out. Each class keeps a photo, and gives one if it can.

    It chooses among contents, not files, so that copies of a photo fall on the same side.
    """
    contents = defaultdict(list)
    for checksum, label in {photo.checksum: photo.label for photo in photos}.items():
        contents[label].append(checksum)
    held_out = set()
    for own in contents.values():
        own.sort(key=lambda checksum: hashlib.sha256(seed.encode() + checksum).digest())
        held_out.update(own[: min(len(own) - 1, max(1, round(fraction * len(own))))])
    parts: tuple[list[int], list[int]] = [], []
    for row, photo in enumerate(photos):
        parts[photo.checksum in held_out].append(row)
    return parts


class PhotoSet(TensorDataset):
    """Samples are (resized image of bytes, label). Being only tensors, a batch is one gather."""

    def __init__(
        self,
        photos: Sequence[Photo],
        classes: Sequence[str],
        preprocessing: Preprocessing,
        seed: int,
        cache: Path | None,
    ) -> None:
        self.photos, self.classes, self.preprocessing = photos, classes, preprocessing
        self._seed = seed
        files, checksums = [each.file for each in photos], [each.checksum for each in photos]
        labels = torch.tensor([each.label for each in photos])
        super().__init__(decoded(files, checksums, preprocessing, cache), labels)

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for photo in self.photos:
            digest.update(photo.checksum + ascii(self.classes[photo.label]).encode())
        return digest.hexdigest()

    def hold_out(self, fraction: float) -> tuple[Subset, Subset]:
        kept, held_out = stratified(self.photos, fraction, f"val {self._seed}")
        return Subset(self, kept), Subset(self, held_out)
