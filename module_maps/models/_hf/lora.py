"""Adapts a transformers model with peft's LoRA."""

import dataclasses
import typing
import warnings
from types import GenericAlias
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, TypeAdapter, ValidationError
from torch import nn

from module_maps._extras import import_extra
from module_maps._hub import commit_of
from module_maps.models._hf.frozen_base import FrozenBase
from module_maps.models._hf.pretrained import (
    Pretrained,
    hold_frozen_statistics,
    switch_dropout_off,
)
from trainer import OptsError, suggest


def _checked(options: Any) -> Any:
    """LoraConfig checks no types, and a wrong one would show only once the data is read."""
    if not isinstance(options, dict):
        return options
    config = import_extra("peft", "hf").LoraConfig
    hints = typing.get_type_hints(config) | {"lora_alpha": float}
    types = {field.name: hints[field.name] for field in dataclasses.fields(config)}
    for key, value in options.items():
        if key not in types:
            raise OptsError(
                f"peft's LoraConfig has no option {key!r}. {suggest(key, types, 'Keys')}"
            )
        if isinstance(value, dict):
            continue  # peft makes its own classes of these.
        # In a tuple, because pydantic takes no config for a bare dataclass.
        wanted: Any = GenericAlias(tuple, types[key])
        adapter: Any = TypeAdapter(wanted, config=ConfigDict(arbitrary_types_allowed=True))
        try:
            options[key] = adapter.validate_python((value,))[0]
        except ValidationError as error:
            raise OptsError(f"{key}: {error.errors()[0]['msg']}") from None
    return options


LoraOptions = Annotated[bool | dict[str, Any] | None, AfterValidator(_checked)]


def with_lora(
    model: Any, head: list[str], source: Pretrained, options: dict[str, Any]
) -> nn.Module:
    peft = import_extra("peft", "hf")
    commit = commit_of(source.name, source.revision)
    defaults = {"task_type": _task_type(model), "revision": commit}
    if model.config.model_type not in peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING:
        defaults["target_modules"] = _linear_layers(model, head, options)
    options = defaults | _checked(dict(options))
    if options["task_type"] == "CAUSAL_LM":
        head = []
    else:
        options["modules_to_save"] = [*(options.get("modules_to_save") or ()), *head]
    # Before peft, since some ways of starting an adapter change the base.
    base = FrozenBase(model, head, dataclasses.replace(source, revision=commit))
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "fan_in_fan_out")  # peft sets it right itself.
            adapted = peft.get_peft_model(model, peft.LoraConfig(**options), revision=commit)
    except (ValueError, TypeError) as error:
        raise OptsError(f"model.lora: {str(error).splitlines()[0]}") from None
    adapted.train()
    hold_frozen_statistics(adapted)
    if source.dropout == 0:
        switch_dropout_off(adapted)
    base.leave_out_of(adapted)
    return adapted


def _task_type(model: Any) -> str | None:
    if model.can_generate():
        return "CAUSAL_LM"
    return "SEQ_CLS" if model.main_input_name == "input_ids" else None


def _linear_layers(model: nn.Module, head: list[str], options: dict[str, Any]) -> Any:
    """What to adapt in an architecture for which peft has no default."""
    in_head = tuple(f"{name}." for name in head)
    names = [
        name
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and not f"{name}.".startswith(in_head)
    ]
    if not (names or options.get("target_modules") or options.get("target_parameters")):
        raise OptsError(
            f"model.lora: a {type(model).__name__} has no linear layers to adapt. Name others in "
            "model.lora.target_modules, such as [convolution] for a ResNet."
        )
    return names or None
