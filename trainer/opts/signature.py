"""Reads a component's options from its signature."""

import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Option:
    name: str
    annotation: Any = Any
    default: Any = REQUIRED


@dataclass(frozen=True)
class Signature:
    """The options of one callable, and how they are passed to it."""

    options: dict[str, Option]
    takes_rest: bool = False
    #: The type of the `config` parameter, when its fields are the options.
    config_type: type | None = None

    def keywords(self, values: Mapping[str, Any], rest: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments for a call: its own share of `values`, and `rest` if it takes that."""
        own = {name: value for name, value in values.items() if name in self.options}
        if self.config_type is not None:
            own = {"config": self.config_type(**own)}
        return {**own, **rest} if self.takes_rest else own


def read_signature(target: Callable[..., Any], supplied: int = 0) -> Signature:
    """The options of `target`, whose first `supplied` parameters come from the caller."""
    function = _initializer(target) if inspect.isclass(target) else target
    if function is None:
        return Signature({})
    try:
        parameters = list(inspect.signature(target).parameters.values())
    except ValueError:  # Written in C, with no signature to check against.
        return Signature({}, takes_rest=True)
    namespace = _namespace(target, function)
    options = {
        parameter.name: Option(
            parameter.name, _evaluate(parameter.annotation, namespace), parameter.default
        )
        for position, parameter in enumerate(parameters)
        if parameter.kind is parameter.KEYWORD_ONLY
        or (parameter.kind is parameter.POSITIONAL_OR_KEYWORD and position >= supplied)
    }
    takes_rest = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    if is_record(target):
        return Signature(_fields(typing.cast(type, target)))
    if list(options) == ["config"] and is_record(config := options["config"].annotation):
        return Signature(_fields(config), takes_rest, config)
    return Signature(options, takes_rest)


def _initializer(cls: type) -> Any:
    """None where it would only look as if it took anything: nn.Module's has unused **kwargs."""
    initializer = inspect.getattr_static(cls, "__init__")
    is_bare = initializer is object.__init__ and inspect.isbuiltin(cls.__new__)
    # By its owner, since torch's compiler replaces the function itself.
    owner = next(each for each in cls.__mro__ if "__init__" in vars(each))
    is_modules = (owner.__module__, owner.__name__) == ("torch.nn.modules.module", "Module")
    return None if is_bare or is_modules else initializer


def _namespace(target: Any, function: Any) -> dict[str, Any]:
    module = sys.modules.get(getattr(target, "__module__", ""))
    function_globals = getattr(inspect.unwrap(function), "__globals__", {})
    return {**(vars(module) if module else {}), **function_globals}


def _evaluate(annotation: Any, namespace: dict[str, Any]) -> Any:
    """One parameter at a time, so that a name imported only for type checkers spoils no other."""
    if annotation is inspect.Parameter.empty:
        return Any
    if type(annotation) is type:
        return annotation
    holder = type("Holder", (), {"__annotations__": {"value": annotation}})
    try:
        return typing.get_type_hints(holder, namespace, namespace, include_extras=True)["value"]
    except (NameError, AttributeError, TypeError):
        return Any


def is_record(annotation: Any) -> bool:
    """Whether it is a pydantic model, or a dataclass that takes just its fields."""
    if not inspect.isclass(annotation):
        return False
    if dataclasses.is_dataclass(annotation):
        fields = {field.name for field in dataclasses.fields(annotation) if field.init}
        return fields == set(inspect.signature(annotation).parameters)
    return hasattr(annotation, "model_fields")


def _fields(record: Any) -> dict[str, Option]:
    if not dataclasses.is_dataclass(record):
        return {
            name: Option(
                name,
                Annotated[(info.annotation, *info.metadata)] if info.metadata else info.annotation,
                REQUIRED if info.is_required() else info.get_default(call_default_factory=True),
            )
            for name, info in record.model_fields.items()
        }
    namespace = _namespace(record, record.__init__)  # type: ignore[misc]
    options = {}
    for field in dataclasses.fields(record):
        default = REQUIRED if field.default is dataclasses.MISSING else field.default
        if field.default_factory is not dataclasses.MISSING:
            default = field.default_factory()
        if field.init:
            options[field.name] = Option(field.name, _evaluate(field.type, namespace), default)
    return options


def first_parameter(target: Callable[..., Any]) -> str | None:
    return next(iter(inspect.signature(target).parameters), None)
