"""`ComponentFactory`: builds what the global registry finds."""

from typing import Any

from trainer.assembly.doors.decorators import registry
from trainer.assembly.doors.options import preset_options
from trainer.errors import OptsError

_REQUIRED = "REQUIRED"


class ComponentFactory:
    @staticmethod
    def create_model(model_type: str, model_name: str, **kwargs: Any) -> Any:
        cls = registry.get_model(model_type)
        if not hasattr(cls, "create"):
            raise OptsError(f"the model {model_type!r} has no method create(model_name, **kwargs)")
        return cls.create(model_name, **kwargs)

    @staticmethod
    def create_dataset(
        dataset_type: str, dataset_name: str, split: str, seed: int = 42, **kwargs: Any
    ) -> Any:
        cls = registry.get_dataset(dataset_type)
        return cls(dataset_name=dataset_name, split=split, seed=seed, **kwargs)

    @staticmethod
    def create_callback(name: str, **kwargs: Any) -> Any:
        """`name` may have a preset."""
        cls = registry.get_callback(name.partition("/")[0])
        return cls(**{**preset_options("callback", name), **kwargs})

    @staticmethod
    def create_trainer_config(name: str, **dependencies: Any) -> tuple[Any, Any, dict[str, Any]]:
        """The trainer's class, the class of its arguments, and its keyword arguments."""
        module, kwargs = registry.get_trainer_module(name), {}
        for key, default in module["required_kwargs"].items():
            if key in dependencies:
                kwargs[key] = dependencies[key]
            elif isinstance(default, str) and default == _REQUIRED:
                raise OptsError(f"the trainer {name!r} requires {key!r}, which wasn't given")
            elif not isinstance(default, type):
                kwargs[key] = default
        return module["trainer_cls"], module["args_cls"], kwargs
