"""The door by which `ComponentFactory.create_model` reaches a built-in model."""

from typing import Any, Self

from torch import nn

from trainer import preset_options


class Creatable(nn.Module):
    @classmethod
    def create(cls, model_name: str | None = None, **options: Any) -> Self:
        """`model_name` is a preset of the model's module, if anything."""
        module = cls.__module__
        preset = preset_options("model", f"{module}/{model_name}") if model_name else {}
        return cls(**{**preset, **options})
