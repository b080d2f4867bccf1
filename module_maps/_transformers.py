"""What the built-ins ask of a loaded transformers or peft model. It imports neither library."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def is_from_transformers(model: Any) -> bool:
    """A library that isn't loaded can't have made the model."""
    homes = {"transformers.modeling_utils": "PreTrainedModel", "peft.peft_model": "PeftModel"}
    return any(isinstance(model, getattr(sys.modules.get(k), v, ())) for k, v in homes.items())


def positions_of(config: Any) -> int | None:
    """The most tokens that a model takes. XLNet gives -1 for any number."""
    positions = getattr(config.get_text_config(), "max_position_embeddings", None)
    return positions if isinstance(positions, int) and positions > 0 else None


@contextmanager
def without_generation_settings(model: Any) -> Iterator[None]:
    """With an empty `generation_config` in place of the model's own."""
    base = model.get_base_model() if hasattr(model, "get_base_model") else model
    own, base.generation_config = base.generation_config, type(base.generation_config)()
    try:
        yield
    finally:
        base.generation_config = own
