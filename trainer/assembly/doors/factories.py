"""`ComponentFactory`: builds what the global registry finds."""

from typing import Any, get_origin

from trainer.assembly.built_in import BuiltIn
from trainer.assembly.doors.decorators import plain_object, registry
from trainer.assembly.doors.options import bound, preset_options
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
        entry = registry.entry("callback", name.partition("/")[0])
        if isinstance(entry.value, BuiltIn):
            return bound("callback", name, kwargs).component().build()
        # A user's may take live objects, which opts can't hold.
        return plain_object(entry)(**{**preset_options("callback", name), **kwargs})

    @staticmethod
    def create_trainer_config(name: str, **dependencies: Any) -> tuple[Any, Any, dict[str, Any]]:
        """The trainer's class, the class of its arguments, and its keyword arguments."""
        module, kwargs = registry.get_trainer_module(name), {}
        for key, default in module["required_kwargs"].items():
            if key in dependencies:
                kwargs[key] = dependencies[key]
            elif isinstance(default, str) and default == _REQUIRED:
                raise OptsError(f"the trainer {name!r} requires {key!r}, which wasn't given")
            elif not (isinstance(default, type) or get_origin(default)):
                kwargs[key] = default
        return module["trainer_cls"], module["args_cls"], kwargs
