"""Writes a folder that transformers' or peft's `from_pretrained` loads."""

import copy
import logging
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from module_maps._extras import import_extra
from module_maps._hub import quietly
from module_maps._named_model import load_tokenizer_of
from module_maps._transformers import without_generation_settings
from module_maps.models._hf.frozen_base import whole_state
from trainer import BaseTrainer

#: A config.json beside an adapter would make transformers look for a whole model there.
BASE_CONFIG = "base_config"

_log = logging.getLogger("modmap")


def write_model(model: Any, folder: Path, end_token_id: int | None) -> None:
    """An adapter, if that is all that training changed, or else a whole model."""
    is_adapter = hasattr(model, "frozen_base")
    if is_adapter and not _adapter_holds_all_changes(model):
        _log.info("Training changed the base too, so the adapter is merged into a whole model.")
        model, is_adapter = _merged(model), False
    with quietly():
        if is_adapter:
            model.save_pretrained(
                str(folder), state_dict=whole_state(model), save_embedding_layers=False
            )
            (folder / "README.md").unlink(missing_ok=True)  # A model card with nothing filled in.
        else:
            # It refuses settings that are at odds with each other, as some on the hub are.
            with without_generation_settings(model) if model.can_generate() else nullcontext():
                model.save_pretrained(folder)
        config = copy.deepcopy(model.config)
        if hasattr(config, "use_cache"):
            config.use_cache = True  # It was off for training only.
        config.save_pretrained(folder / BASE_CONFIG if is_adapter else folder)
        if model.can_generate():
            generation = _ending_at(model.generation_config, end_token_id)
            generation.to_json_file(folder / "generation_config.json")


def write_tokenizer(trainer: BaseTrainer, folder: Path) -> None:
    """As training used it."""
    spec, tokenizer = trainer.data_spec, load_tokenizer_of(trainer)
    own, used = tokenizer.chat_template, spec.get("chat_template")
    if used and used != (own.get("default") if isinstance(own, dict) else own):
        tokenizer.chat_template = used
    if "pad_token_id" in spec:
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(spec["pad_token_id"])
        tokenizer.padding_side, tokenizer.model_max_length = "right", spec["context"]
    tokenizer.save_pretrained(folder)


def _merged(adapted: Any) -> Any:
    """An adapter on one of two tied layers must not be merged into both."""
    model = copy.deepcopy(adapted)
    if model.can_generate():
        ends = [model.get_input_embeddings(), model.get_output_embeddings()]
        first, last = (getattr(each, "base_layer", each) for each in ends)
        if [first, last] != ends and first.weight is last.weight:
            last.weight = copy.deepcopy(last.weight)
    return model.merge_and_unload()


def _adapter_holds_all_changes(model: Any) -> bool:
    state = whole_state(model)
    peft = import_extra("peft", "hf")
    adapter = peft.get_peft_model_state_dict(model, state, save_embedding_layers=False)
    return model.frozen_base.changed(state) <= adapter.keys()


def _ending_at(generation: Any, end_token_id: int | None) -> Any:
    """A chat template may end an answer with a token at which the model never used to stop."""
    generation = copy.deepcopy(generation)
    ends = generation.eos_token_id
    ends = [ends] if isinstance(ends, int) else list(ends or ())
    if end_token_id is not None and end_token_id not in ends:
        generation.eos_token_id = [*ends, end_token_id]
    return generation
