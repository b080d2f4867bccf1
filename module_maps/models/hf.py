"""A pretrained transformers model: a causal language model, or a classifier of texts or images.

`model_name` is a hub name or a folder. The `task` follows from the data, and a classifier gets a
new head unless its own has the data's classes. `freeze` trains the head alone. `lora` is true, or
options of peft's LoraConfig; the frozen base is then left out of the saved weights.

`dropout` sets every dropout, so 0 switches them off. `config` overrides the model's config.json.
`dtype` is that of the weights, whatever their file holds.
"""

import math
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import nn

from module_maps._data_spec import spec_of
from module_maps._hub import NameOrFolder
from module_maps._preprocessing import as_pair, write_image_processor
from module_maps._revisions import revision_for
from module_maps._transformers import positions_of
from module_maps.models._hf.export import write_model, write_tokenizer
from module_maps.models._hf.lora import LoraOptions, with_lora
from module_maps.models._hf.pretrained import Dtype, Pretrained, Task, freeze_backbone
from module_maps.models._sizes import image_shape
from trainer import BaseTrainer, DataError, OptsError


class HF(nn.Module):
    """The door by which `ComponentFactory.create_model` reaches a pretrained model."""

    @staticmethod
    def create(
        model_name: str,
        *,
        revision: str | None = None,
        task: Task | None = None,
        classes: list[str] | None = None,
        dropout: float | None = None,
        config: dict[str, Any] | None = None,
        freeze: bool = False,
        dtype: Dtype = "fp32",
        lora: bool | dict[str, Any] | None = False,
    ) -> nn.Module:
        """With no `task`, the model is what it was saved as."""
        has_lora = lora not in (None, False)
        if freeze and has_lora:
            raise OptsError("model: lora freezes the backbone and adapts it. Drop freeze or lora.")
        name = str(Path(model_name).absolute() if Path(model_name).is_dir() else model_name)
        source = Pretrained(name, revision, task, classes, dropout, config or {}, dtype)
        model, head = source.load()
        if freeze:
            freeze_backbone(model, head)
        if has_lora:
            return with_lora(model, head, source, lora if isinstance(lora, dict) else {})
        return model


def init_model(
    self: BaseTrainer,
    *,
    model_name: NameOrFolder,
    revision: str | None = None,
    task: Task | None = None,
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None,
    config: dict[str, Any] | None = None,
    freeze: bool = False,
    dtype: Dtype = "fp32",
    lora: LoraOptions = False,
) -> nn.Module:
    spec = spec_of(self)
    task = task or _task_of(spec)
    if task == "sequence_classification" and "pad_token_id" in spec:
        # A decoder finds the last token of each text by it.
        config = {"pad_token_id": spec["pad_token_id"], **(config or {})}
    model = HF.create(
        model_name,
        revision=revision_for(self, model_name, revision),
        task=task,
        classes=None if task == "causal_lm" else _classes(spec),
        dropout=dropout,
        config=config,
        freeze=freeze,
        dtype=dtype,
        lora=lora,
    )
    if task == "image_classification":
        _check_images_fit(model, image_shape(self), model_name)
    else:
        _check_tokens_fit(model, spec, model_name)
    return model


def write_deployable(self: BaseTrainer, folder: Path) -> None:
    spec = spec_of(self)
    write_model(self.model, folder, spec.get("end_token_id"))
    write_image_processor(spec, folder)
    if "tokenizer" in spec:
        write_tokenizer(self, folder)


def _task_of(spec: dict[str, Any]) -> Task:
    has_targets = any(key in spec for key in ("classes", "num_classes", "target_shape"))
    if has_targets and "tokenizer" in spec:
        return "sequence_classification"
    if has_targets and len(spec.get("input_shape", ())) == 3:
        return "image_classification"
    if "vocab_size" in spec and not has_targets:
        return "causal_lm"
    raise DataError(
        "the model hf takes tokens, labelled texts or labelled images, and this input doesn't "
        f"say which it has (it gives {', '.join(spec) or 'nothing'}). Name another input, or set "
        "model.task to causal_lm, sequence_classification or image_classification."
    )


def _classes(spec: dict[str, Any]) -> list[str] | None:
    """Data that says nothing of its targets leaves the model's own head in place."""
    if "classes" in spec:
        return [str(name) for name in spec["classes"]]
    if "num_classes" in spec:
        return [str(label) for label in range(spec["num_classes"])]
    if "target_shape" in spec:
        return [str(place) for place in range(math.prod(spec["target_shape"]))]
    return None


def _check_images_fit(model: Any, shape: tuple[int, int, int], name: str) -> None:
    channels = getattr(model.config, "num_channels", shape[0])
    if channels != shape[0]:
        raise DataError(f"{name} takes images of {channels} channels; the data's have {shape[0]}")
    side = getattr(model.config, "image_size", None)
    if side is None or tuple(as_pair(side)) == shape[1:]:
        return
    # Some models take other sizes too, and only a call tells.
    modes = [(module, module.training) for module in model.modules()]
    try:
        with torch.no_grad():
            model.eval()(torch.zeros(1, *shape, dtype=model.dtype))
    except (ValueError, RuntimeError):
        raise DataError(
            f"{name} takes images of size {side}, and the data's are {shape[1]} by {shape[2]}"
        ) from None
    for module, mode in modes:
        module.training = mode


def _check_tokens_fit(model: Any, spec: dict[str, Any], name: str) -> None:
    """A GPU can't report an index that is out of range, so this is checked."""
    config = model.config.get_text_config()
    if (spec.get("vocab_size") or 0) > getattr(config, "vocab_size", math.inf):
        raise DataError(
            f"the data has {spec['vocab_size']} different tokens, and {name} knows "
            f"{config.vocab_size}. Use the model's own tokenizer."
        )
    if (positions := positions_of(config)) and (spec.get("context") or 0) > positions:
        raise DataError(
            f"the data's context is {spec['context']} tokens, and {name} takes at most "
            f"{positions}. Set input.context={positions}."
        )
