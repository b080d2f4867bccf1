"""Finds the photos in a folder, and the split and class that each one's place gives it."""

import logging
import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

from module_maps.inputs._photos.decoding import is_photo
from trainer import DataError

#: The photos of each class, by its name.
ByClass = dict[str, list[Path]]

_SPLIT_OF_FOLDER = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
#: Where archivers and file servers keep thumbnails and metadata under the photos' own names.
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")

_log = logging.getLogger("modmap")


def photos_under(folder: Path) -> list[Path]:
    """At any depth, sorted by path."""
    try:
        photos = [file for file in _files_under(folder, ()) if is_photo(file)]
    except OSError as error:
        raise DataError(f"can't read the folder {error.filename}: {error.strerror}") from None
    if not photos:
        raise DataError(f"there are no images in {folder}")
    return photos


def find_splits(folder: Path, *, warn: bool) -> dict[str, ByClass]:
    """A folder with no split folders is all "train". `warn` tells of photos that have no class."""
    places = {photo: photo.relative_to(folder).parts[:-1] for photo in photos_under(folder)}
    has_splits = _has_split_folders(folder, set(places.values()) - {()})
    splits: dict[str, ByClass] = {}
    unplaced = []
    for photo, place in places.items():
        place = place if has_splits else ("train", *place)
        if len(place) > 1 and (split := _SPLIT_OF_FOLDER.get(place[0].lower())):
            name = unicodedata.normalize("NFC", place[1])  # macOS decomposes accents.
            splits.setdefault(split, {}).setdefault(name, []).append(photo)
        else:
            unplaced.append(photo)
    if not splits:
        raise DataError(
            f"{folder} needs a subfolder for each class, but images such as {unplaced[0]} are in "
            "none"
        )
    if unplaced and warn:
        _log.warning(
            "Left out %d image(s) in no class's folder, such as %s.", len(unplaced), unplaced[0]
        )
    return splits


def label_of(name: str, classes: Sequence[str], example: Path) -> int:
    if name in classes:
        return classes.index(name)
    alike = [label for label, each in enumerate(classes) if each.casefold() == name.casefold()]
    if len(alike) != 1:
        known = ", ".join(classes[:20]) + (", ..." if len(classes) > 20 else "")
        raise DataError(
            f"{example} is of the class {name!r}, which the training images don't have. "
            f"Their classes are {known}."
        )
    return alike[0]


def _files_under(folder: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    if (real := folder.resolve()) in ancestors:  # A link back up the tree.
        return
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _SYSTEM_FOLDERS:
            continue
        if entry.is_dir():
            yield from _files_under(folder / entry.name, (*ancestors, real))
        else:
            yield folder / entry.name


def _has_split_folders(folder: Path, places: set[tuple[str, ...]]) -> bool:
    """Not by one name alone: among "bus" and "car", "train" is a class."""
    tops = {place[0] for place in places}
    named = {top for top in tops if top.lower() in _SPLIT_OF_FOLDER}
    if named == tops or len(named) > 1:
        return True
    for top in named:
        if (top,) not in places:
            raise DataError(
                f"{folder / top} may be a split or a class, since it holds only subfolders and "
                f"lies beside {min(tops - named)}. If it is a split, move the other folders into "
                "train/ or test/, or out. If it is a class, rename it."
            )
    return False
