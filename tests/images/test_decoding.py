"""Photos of every mode become the pixels that a viewer shows, or are refused by name."""

import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from tests.images.kit import UNNORMALISED, photo, refusal, save, scored_as, write_photos


def pixels(files):
    return scored_as(files, "input.size=16", *UNNORMALISED).permute(0, 2, 3, 1).round().numpy()


def test_each_mode_gives_its_colours():
    colours = np.asarray(photo(0, (16, 16)))
    grey = colours[..., 0]
    palette = Image.fromarray(colours).quantize(256)
    cmyk = Image.frombytes("CMYK", (16, 16), np.dstack([255 - colours, 0 * grey]).tobytes())
    cases = {
        "grey.png": (Image.fromarray(grey), grey),
        "deep.png": (Image.fromarray(grey.astype(np.uint16) * 257), grey),
        "deep.pgm": (Image.fromarray(grey.astype(np.uint16) * 257), grey),
        "real.tif": (Image.fromarray(grey.astype(np.float32) / 255), grey),
        "bits.bmp": (Image.fromarray(grey > 128), 255 * (grey > 128)),
        "palette.GIF": (palette, np.reshape(palette.getpalette(), (-1, 3))[np.asarray(palette)]),
        "opaque.png": (Image.fromarray(colours).convert("RGBA"), colours),
        "print.tiff": (cmyk, colours),
    }
    given = pixels([save(image, name) for name, (image, _) in cases.items()])
    for own, (name, (_, expected)) in zip(given, cases.items(), strict=True):
        assert (own == np.atleast_3d(expected)).all(), name


def test_a_cmyk_jpeg_keeps_its_colour():
    (given,) = pixels([save(Image.new("CMYK", (16, 16), (0, 255, 255, 0)), "red.JPG")])
    assert np.abs(given - (255, 0, 0)).max() <= 2


def test_what_is_transparent_is_white():
    ink = np.zeros((16, 16, 4), np.uint8)
    ink[:8, :, 3] = 255
    palette = Image.fromarray((ink[..., 3] == 0).astype(np.uint8)).convert("P")
    palette.putpalette([0] * 6)
    files = [
        save(Image.fromarray(ink), "rgba.png"),
        save(Image.fromarray(ink[..., 2:]), "grey.png"),
        save(palette, "palette.png", transparency=1),
    ]
    given = pixels(files)
    assert (given[:, :8] == 0).all() and (given[:, 8:] == 255).all()


def test_a_photo_is_turned_as_its_exif_says_before_it_is_cropped():
    upright, exif = photo(0, (16, 40)), Image.Exif()
    exif[0x0112] = 6  # To be shown turned a quarter clockwise.
    stored = Image.fromarray(np.rot90(np.asarray(upright)))
    (given,) = pixels([save(stored, "turned.png", exif=exif)])
    assert (given == np.asarray(upright)[12:28]).all()


def test_all_unreadable_photos_are_named_before_training():
    write_photos("photos/train")
    write_photos("photos/test", seed=1)
    whole = save(photo(0, (200, 200)), "whole.jpg").read_bytes()
    Path("photos/train/red/cut.jpg").write_bytes(whole[: len(whole) // 2])
    Path("photos/train/red/empty.png").touch()
    Path("photos/train/red/page.jpeg").write_text("<html>Not found</html>")
    Path("photos/train/red/IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    save(photo(0), "photos/train/red/IMG_2.NEF", format="TIFF")
    save(Image.fromarray(torch.full((16, 16), 7.0).numpy()), "photos/train/red/depth.tif")
    message = refusal()
    assert "can't read 6 image(s)" in message and "cut.jpg: image file is truncated" in message
    for name in ("empty.png", "page.jpeg", "IMG_1.HEIC", "IMG_2.NEF", "depth.tif"):
        assert f"{Path('photos/train/red', name).absolute()}: " in message
    assert "pip install pillow-heif" in message or "pillow_heif" in sys.modules
    assert not Path("run").exists() and not list(Path("torch").rglob("*.pixels"))


def test_a_broken_link_is_named():
    write_photos()
    Path("photos/red/gone.jpg").symlink_to("nowhere.jpg")
    assert "gone.jpg: No such file" in refusal()


def test_without_pillow_the_extra_is_named(monkeypatch):
    write_photos()
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert 'pip install ".[images]"' in refusal()
