"""From an image file of any size and mode to resized bytes, by Pillow."""

import functools
import importlib
import importlib.util
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from module_maps._extras import import_extra
from module_maps._preprocessing import Preprocessing
from trainer import DataError

_HEIF = {".heic", ".heif", ".hif"}
#: Pillow would take some of these for TIFF files, and give their thumbnails.
_CAMERA_RAW = {".arw", ".cr2", ".cr3", ".dng", ".nef", ".orf", ".pef", ".raf", ".rw2", ".srw"}
#: With those that can't be decoded, so that they are refused and not passed over as strays.
_PHOTOS = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".avif", ".gif", ".bmp", ".tga"),
    *(".tif", ".tiff", ".jp2", ".j2k", ".jxl", ".pbm", ".pgm", ".ppm", ".pnm", ".psd", ".exr"),
    *_HEIF,
    *_CAMERA_RAW,
}
_WEB_FORMATS = ("JPEG", "PNG", "WEBP", "GIF")


def is_photo(file: Path) -> bool:
    """By its extension, or else by its content, since downloads often have no extension."""
    if file.suffix.lower() in _PHOTOS:
        return True
    try:
        with _pillow().open(file, formats=_WEB_FORMATS):
            return True
    except OSError:
        return False


def decode(file: Path, how: Preprocessing) -> NDArray[np.uint8]:
    """Of shape (3, *how.uncropped_size). Its centre crop is that of the whole resized photo."""
    image = read_rgb(file)
    if isinstance(how.resize, int):
        shorter = min(image.size)
        height, width = (how.resize * side // shorter for side in (image.height, image.width))
    else:
        height, width = how.resize
    top, left = np.subtract(
        how.centre_corner(height, width), how.centre_corner(*how.uncropped_size)
    )
    rows, columns = how.uncropped_size
    pixels = np.asarray(image.resize((width, height), how.resample))
    channels = pixels[top : top + rows, left : left + columns].transpose(2, 0, 1)
    return np.ascontiguousarray(channels[::-1] if how.is_bgr else channels)


def read_rgb(file: Path) -> Any:
    """The photo as a viewer shows it: upright, and on white where it is transparent."""
    pillow, operations = _pillow(), import_extra("PIL.ImageOps", "images")
    if file.suffix.lower() in _CAMERA_RAW:
        raise DataError(f"{file}: a camera's raw file can't be decoded; export it as JPEG")
    try:
        with pillow.open(file) as opened:
            image = _with_eight_bits(operations.exif_transpose(opened))
        if image.has_transparency_data:
            white = pillow.new("RGBA", image.size, "white")
            image = pillow.alpha_composite(white, image.convert("RGBA"))
        return image if image.mode == "RGB" else image.convert("RGB")
    except pillow.UnidentifiedImageError:
        reason = "it is damaged, or of a format that Pillow doesn't know"
        if file.suffix.lower() in _HEIF and ".heic" not in pillow.registered_extensions():
            reason = "HEIC needs a plugin. Convert it to JPEG, or run: pip install pillow-heif"
    except Exception as error:  # Decoders raise all sorts, SyntaxError among them.
        reason = getattr(error, "strerror", None) or str(error)
    raise DataError(f"{file}: {reason}")


def _with_eight_bits(image: Any) -> Any:
    """Pillow's own conversion clips at 255, which would leave a 16-bit grey image white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not 0 <= values.min() <= values.max() <= white:
        raise ValueError(f"its values aren't between 0 and {white}; save it with 8 or 16 bits")
    return _pillow().fromarray(np.rint(values * (255 / white)).astype(np.uint8))


def _pillow() -> Any:
    pillow = import_extra("PIL.Image", "images")
    _register_heif()
    return pillow


@functools.cache
def _register_heif() -> None:
    if importlib.util.find_spec("pillow_heif"):
        importlib.import_module("pillow_heif").register_heif_opener()
