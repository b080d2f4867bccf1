"""How a photo becomes a model's input. A run keeps it as `data_spec["preprocessing"]`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

#: In the order of Pillow's numbers for them, which transformers uses too.
Interpolation = Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
INTERPOLATIONS: tuple[Interpolation, ...] = get_args(Interpolation)


@dataclass(frozen=True)
class Preprocessing:
    """Resize, crop to `size`, scale to [0, 1], and normalise. The defaults are ImageNet's."""

    #: Height and width.
    size: tuple[int, int] = (224, 224)
    #: The shorter side, or the height and width to stretch to.
    resize: int | tuple[int, int] = 256
    interpolation: Interpolation = "bilinear"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    #: torchvision rounds the corner of a centre crop, where transformers rounds it down.
    rounds_corner: bool = False
    is_bgr: bool = False

    @classmethod
    def saved_in(cls, data_spec: Any) -> "Preprocessing | None":
        if not isinstance(data_spec, dict) or "preprocessing" not in data_spec:
            return None
        saved = data_spec["preprocessing"].items()
        fields: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in saved}
        return cls(**fields)

    @property
    def uncropped_size(self) -> tuple[int, int]:
        """The height and width that every resized photo has at least."""
        return as_pair(self.resize)

    @property
    def resample(self) -> int:
        return INTERPOLATIONS.index(self.interpolation)

    def centre_corner(self, height: int, width: int) -> tuple[int, int]:
        """The top and left of the centre crop of an image of that size."""
        whole = round if self.rounds_corner else int
        return whole((height - self.size[0]) / 2), whole((width - self.size[1]) / 2)


def as_pair(sides: int | tuple[int, int]) -> tuple[int, int]:
    return (sides, sides) if isinstance(sides, int) else sides


def write_image_processor(data_spec: Any, folder: Path) -> None:
    """Let transformers' `AutoImageProcessor` load the run's preprocessing, if it has any."""
    if (own := Preprocessing.saved_in(data_spec)) is None:
        return

    def sides(size: int | tuple[int, int]) -> dict[str, int]:
        if isinstance(size, int):
            return {"shortest_edge": size}
        return {"height": size[0], "width": size[1]}

    # Not the backbone's own class, which may be unable to express the run's options.
    config = {
        "image_processor_type": "BitImageProcessor",
        "size": sides(own.resize),
        "resample": own.resample,
        "do_center_crop": True,
        "crop_size": sides(own.size),
        "image_mean": own.mean,
        "image_std": own.std,
    }
    if own.is_bgr:
        config |= {"image_processor_type": "MobileViTImageProcessor", "do_flip_channel_order": True}
    (folder / "preprocessor_config.json").write_text(json.dumps(config, indent=2), encoding="utf-8")
