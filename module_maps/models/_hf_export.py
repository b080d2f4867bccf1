"""Writes a folder that transformers' or peft's `from_pretrained` loads."""

import copy
import logging
from pathlib import Path
from typing import Any

from module_maps._extras import import_extra
from module_maps._hub import load_tokenizer, named_model, quietly
from module_maps.models._hf_frozen_base import whole_state
from trainer import BaseTrainer

_log = logging.getLogger("modmap")


def write_weights(model: Any, folder: Path) -> None:
    if hasattr(model, "frozen_base"):
        state = whole_state(model)
        adapter = import_extra("peft", "hf").get_peft_model_state_dict(
            model, state, save_embedding_layers=False
        )
        if model.frozen_base.changed(state) <= adapter.keys():
            model.save_pretrained(str(folder), state_dict=state, save_embedding_layers=False)
            return
        _log.info("Training changed the base too, so the adapter is merged into a whole model.")
        model = copy.deepcopy(model).merge_and_unload()
    with quietly():
        model.save_pretrained(folder)


def write_preprocessing(trainer: BaseTrainer, folder: Path) -> None:
    spec, named = trainer.data_spec, named_model(trainer)
    if "tokenizer" in spec and named:
        tokenizer = load_tokenizer(*named)
        tokenizer.chat_template = spec.get("chat_template") or tokenizer.chat_template
        tokenizer.save_pretrained(folder)
