"""The preprocessing with which the run's model was pretrained, from the library that has it."""

import math
import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from module_maps._extras import import_extra
from module_maps._hub import load, load_config
from module_maps._named_model import named_model
from module_maps._preprocessing import INTERPOLATIONS, Preprocessing, as_pair
from trainer import BaseTrainer, OptsError


def backbone_preprocessing(trainer: BaseTrainer) -> Preprocessing | None:
    """None for a model of no library that says how its inputs are made."""
    if named := named_model(trainer):
        return _of_transformers(*named)
    path, options = model_reference(trainer)
    if path.startswith(("timm:", "timm.")) and ".py" not in path:
        return _of_timm(pkgutil.resolve_name(path), options)
    if path.startswith("torchvision.models"):
        return _of_torchvision(options.get("name", path.rpartition(":")[2]), options.get("weights"))
    return None


def model_reference(trainer: BaseTrainer) -> tuple[str, dict[str, Any]]:
    """The model's name in the opts, and its options."""
    reference = trainer.opts["model"]["model_name_py"]
    options = dict(reference) if isinstance(reference, Mapping) else {"name": reference}
    name, arguments = str(options.pop("name")), options.pop("args", {})
    return name, {**options, **arguments}


def _of_transformers(name: str, revision: str | None) -> Preprocessing | None:
    import_extra("PIL", "images")
    if Path(name).is_dir() and not any(Path(name).glob("*processor_config.json")):
        side = getattr(load_config(name), "image_size", None)
        return Preprocessing(as_pair(side), side) if isinstance(side, int) else None
    processor = load("AutoImageProcessor", name, revision, "image processor of")
    if hasattr(processor, "data_config"):  # A timm model that transformers wraps.
        return _from_timm_config(processor.data_config)
    return _measured(processor)


def _measured(processor: Any) -> Preprocessing:
    """By what it does to plain images, since each class reads its settings in a way of its own."""
    pillow = import_extra("PIL.Image", "images")

    def processed(colour: str, **changes: Any) -> Any:
        wide = pillow.new("RGB", (128, 32), colour)
        return processor(wide, return_tensors="pt", **changes)["pixel_values"][0].double()

    black, white, red = map(processed, ("black", "white", "red"))
    std = 1 / (white - black)[:, 0, 0]
    mean = -black[:, 0, 0] * std
    height, width = processed("black", do_center_crop=False).shape[1:]
    resize = height if width > 3 * height else (height, width)
    is_uncropped = black.shape[2] > 3 * black.shape[1]  # A batch needs one size.
    # ConvNeXt's, which the ResNets use too, crops as a part of resizing.
    if type(processor).__name__.startswith("ConvNext") and height < 384:
        resize = int(height / processor.crop_pct)
    return Preprocessing(
        size=(height, height) if is_uncropped else tuple(black.shape[1:]),
        resize=resize,
        interpolation=INTERPOLATIONS[int(processor.resample)],
        mean=tuple(round(each, 5) + 0.0 for each in mean.tolist()),
        std=tuple(round(each, 5) for each in std.tolist()),
        is_bgr=bool(red[0, 0, 0] == black[0, 0, 0]),
    )


def _of_timm(factory: Any, options: dict[str, Any]) -> Preprocessing:
    """From a model without its weights, which finds the config of a hub name or folder too."""
    resolve = pkgutil.resolve_name("timm.data:resolve_model_data_config")
    without_weights = {key: False for key in options if key == "pretrained"}
    try:
        model = factory(**options | without_weights)
    except (RuntimeError, OSError) as error:
        raise OptsError(f"model.model_name_py: timm: {error}") from None
    config = resolve(model)
    if side := options.get("img_size"):
        config["input_size"] = (3, *as_pair(side))
    return _from_timm_config(config)


def _from_timm_config(config: Mapping[str, Any]) -> Preprocessing:
    _, height, width = config["input_size"]
    rows, columns = (math.floor(side / config["crop_pct"]) for side in (height, width))
    return Preprocessing(
        size=(height, width),
        resize=(rows, columns) if config.get("crop_mode") == "squash" or rows != columns else rows,
        interpolation=config["interpolation"],
        mean=tuple(config["mean"]),
        std=tuple(config["std"]),
        rounds_corner=True,
    )


def _of_torchvision(name: str, weights: Any) -> Preprocessing | None:
    """Without weights, that of the default ones, whose size the model may need."""
    models = pkgutil.resolve_name("torchvision.models")
    if name not in models.list_models(models):
        return None
    choices = models.get_model_weights(name)
    try:
        transforms = choices.verify(weights or "DEFAULT").transforms()
    except KeyError:
        known = ", ".join(choices.__members__)
        raise OptsError(f"model.weights: {name} has {known}, not {weights!r}") from None
    return Preprocessing(
        size=as_pair(transforms.crop_size[0]),
        resize=transforms.resize_size[0],
        interpolation=transforms.interpolation.value,
        mean=tuple(transforms.mean),
        std=tuple(transforms.std),
        rounds_corner=True,
    )
