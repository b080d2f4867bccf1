"""Loads a transformers model for a task, and accounts for every weight that its file lacks."""

import logging
import re
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import nn

from module_maps._extras import import_extra
from module_maps._hub import load, load_config
from trainer import DataError, OptsError, suggest

Task = Literal["causal_lm", "sequence_classification", "image_classification"]
Dtype = Literal["fp32", "bf16", "fp16"]

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_AUTO_CLASSES = {
    "causal_lm": "AutoModelForCausalLM",
    "sequence_classification": "AutoModelForSequenceClassification",
    "image_classification": "AutoModelForImageClassification",
}
_DROPOUT = re.compile(r"dropout(_prob|_rate|_p)?$|pdrop$|^drop_rate$")
#: These drop whole layers: they go off with the rest, but don't take its rate.
_LAYER_DROP = re.compile(r"layerdrop|drop_path|drop_connect")

#: The settings that make an encoder of a language model, as in EmbeddingGemma and XLNet.
_SEEING_AHEAD = {
    "is_causal": (False,),
    "use_bidirectional_attention": (True, "all"),
    "attn_type": ("bi",),
}
_log = logging.getLogger("modmap")


@dataclass(frozen=True)
class Pretrained:
    name: str
    revision: str | None
    task: Task | None
    classes: list[str] | None
    dropout: float | None
    overrides: dict[str, Any]
    dtype: Dtype

    def load(self) -> tuple[Any, list[str]]:
        """The model in train mode, and the names of the modules that are its head."""
        config = load_config(self.name, self.revision)
        task = self.task or task_saved_in(config)
        old_classes = [config.id2label[place] for place in sorted(config.id2label)]
        self._configure(config)
        if task == "causal_lm":
            self._check_is_causal(config)
        elif getattr(config, "summary_type", None) == "last":
            raise DataError(
                f"{self.name} classifies by the last position, which is padding for all but a "
                "batch's longest text. Set model.config.summary_type=first, or name another model."
            )
        model, report = load(
            _AUTO_CLASSES[task],
            self.name,
            self.revision,
            f"{task} model",
            config=config,
            dtype=_DTYPES[self.dtype],
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
        head = self._account_for(model, report, task)
        if self.classes not in (None, old_classes):
            _reset_scores(model, head)
        if self.dropout == 0:
            switch_dropout_off(model)
        if hasattr(model.config, "use_cache"):
            model.config.use_cache = False  # `generate` goes by the generation config.
        return model.train(), head

    def _configure(self, config: Any) -> None:
        if self.dropout is not None:
            _set_dropout(config, self.dropout)
        _override(config, self.overrides, "model.config")
        if "pad_token_id" in self.overrides:  # A model of text and images looks for it there.
            config.get_text_config().pad_token_id = self.overrides["pad_token_id"]
        if self.classes is not None:
            config.id2label = dict(enumerate(self.classes))
            config.label2id = {name: place for place, name in enumerate(self.classes)}
            config.problem_type = None

    def _account_for(self, model: Any, report: dict[str, Any], task: Task) -> list[str]:
        prefix = f"{model.base_model_prefix}."
        head = [
            name
            for name, child in model.named_children()
            if child is not model.base_model and list(child.parameters())
        ]
        missing = {key for key in report["missing_keys"] if not key.endswith("batches_tracked")}
        resized = {key for key, *_ in report["mismatched_keys"]}
        # Only a classifier uses the pooler, so a pretraining checkpoint may come without.
        if any(key.startswith(f"{prefix}pooler.") for key in missing):
            head.append(f"{prefix}pooler")
        may_be_new = () if task == "causal_lm" else tuple(f"{name}." for name in head)
        for keys, fault in (missing, "lacks"), (resized, "has another shape for"):
            if lost := [key for key in keys if not key.startswith(may_be_new)]:
                raise DataError(
                    f"{self.name} {fault} {len(lost)} of the weights of a {type(model).__name__}, "
                    f"which would start at random: {_some(lost)}. Check its files, model.task "
                    "and model.config."
                )
        parts = tuple(f"{prefix}{name}." for name, _ in model.base_model.named_children())
        unused = [k for k in report["unexpected_keys"] if k.startswith(parts) and "pooler" not in k]
        if unused:
            _log.warning("%s has weights that the model doesn't use: %s", self.name, _some(unused))
        return head

    def _check_is_causal(self, config: Any) -> None:
        """transformers also builds a language model of an encoder, which sees the next token."""
        auto = import_extra("transformers.models.auto.modeling_auto", "hf")
        is_masked = config.model_type in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        settings = config.get_text_config().to_dict()
        is_encoder = (is_masked and not settings.get("is_decoder")) or any(
            settings.get(key) in values for key, values in _SEEING_AHEAD.items()
        )
        if config.is_encoder_decoder or is_encoder:
            kind = "an encoder with a decoder" if config.is_encoder_decoder else "an encoder"
            raise DataError(f"{self.name} is {kind}. For tokens, name a causal language model.")


def task_saved_in(config: Any) -> Task:
    saved_as = "".join(config.architectures or ())
    if "ImageClassification" in saved_as:
        return "image_classification"
    return "sequence_classification" if "SequenceClassification" in saved_as else "causal_lm"


def freeze_backbone(model: nn.Module, head: list[str]) -> None:
    model.requires_grad_(False)
    for name in head:
        model.get_submodule(name).requires_grad_(True)
    hold_frozen_statistics(model)


def hold_frozen_statistics(model: nn.Module) -> None:
    """In train mode, a frozen BatchNorm would still change."""
    for module in model.modules():
        is_frozen = not any(each.requires_grad for each in module.parameters(recurse=False))
        if getattr(module, "track_running_stats", False) and is_frozen:
            module.eval()


def switch_dropout_off(model: nn.Module) -> None:
    """Also those whose rate isn't in the config."""
    for module in model.modules():
        if isinstance(module, nn.modules.dropout._DropoutNd):
            module.p = 0.0


def _reset_scores(model: Any, head: list[str]) -> None:
    """transformers keeps a head that has as many classes, whatever they are."""
    for name in head:
        layers = [m for m in model.get_submodule(name).modules() if isinstance(m, nn.Linear)]
        if layers and layers[-1].out_features == model.config.num_labels:
            nn.init.normal_(layers[-1].weight, std=0.02)
            if layers[-1].bias is not None:
                nn.init.zeros_(layers[-1].bias)


def _set_dropout(config: Any, rate: float) -> None:
    for key, value in list(vars(config).items()):
        is_rate = type(value) in (int, float)
        if hasattr(value, "model_type"):
            _set_dropout(value, rate)
        elif is_rate and (_DROPOUT.search(key) or (rate == 0 and _LAYER_DROP.search(key))):
            setattr(config, key, float(rate))


def _override(config: Any, overrides: dict[str, Any], path: str) -> None:
    for key, value in overrides.items():
        key = "_attn_implementation" if key == "attn_implementation" else key
        if not hasattr(config, key) and key != "pad_token_id":
            known = [name for name in config.to_dict() if not name.startswith("_")]
            raise OptsError(f"{path}.{key}: unknown key. {suggest(key, known, 'Keys')}")
        if isinstance(value, dict) and hasattr(getattr(config, key), "model_type"):
            _override(getattr(config, key), value, f"{path}.{key}")
            continue
        try:
            setattr(config, key, value)
        except Exception as error:  # Its check of types raises nothing narrower.
            raise OptsError(f"{path}.{key}: {str(error).splitlines()[-1].strip()}") from None


def _some(keys: list[str]) -> str:
    return ", ".join(sorted(keys)[:3]) + (", ..." if len(keys) > 3 else "")
