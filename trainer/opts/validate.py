"""Checks one option's value against its annotation, through pydantic."""

import dataclasses
import functools
import math
import typing
from collections import ChainMap
from collections.abc import Iterator
from enum import EnumType
from pathlib import Path, PurePath
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
)

from trainer.errors import OptsError, suggest
from trainer.opts.signature import REQUIRED, Option, is_record
from trainer.opts.tree import DEFAULT, KeyPath, Node, dotted, where

_CONFIG = ConfigDict(arbitrary_types_allowed=True, extra="forbid")


def default_node(option: Option) -> Node | None:
    """The option's default as it shows in the opts; None if it has none that JSON can hold."""
    try:
        return None if option.default is REQUIRED else Node.of(option.default, DEFAULT)
    except OptsError:
        return None


def fill_defaults(options: dict[str, Option], given: dict[str, Node]) -> None:
    """Put `given` in the order of `options`, with their defaults where it has nothing."""
    for name, option in options.items():
        node = given.pop(name, None) or default_node(option)
        if node is not None:
            given[name] = node


def validate(option: Option, node: Node, path: KeyPath) -> Any:
    """The value to pass for `option`. `node` is rewritten to match: typed, its paths absolute."""
    default = default_node(option)
    is_default = default is not None and repr(node.plain()) == repr(default.plain())
    # A default path is made absolute too: in opts.json it would be relative to the run folder.
    is_path = isinstance(option.default, PurePath) or (option.annotation is Path and option.default)
    if is_default and not is_path:
        # So that a run's opts.json, which spells defaults out, passes the very same values.
        return option.default
    annotation = _annotation(option, node)
    if isinstance(node.value, list) and (tensor_type := _tensor_in(annotation)):
        return tensor_type(_parse(list[Any], node, path))
    _write_back(_parse(annotation, node, path), node, path)
    return _parse(annotation, node, path)


def checked_type(option: Option) -> Any:
    """The option's annotation; without one, its default is the only hint of what was meant."""
    members, default = typing.get_args(option.annotation), option.default
    if str in members and Path in members and "name" not in option.name.split("_"):
        # Never by whether it exists: a data set that downloads itself would change its own opts.
        return Annotated[option.annotation, BeforeValidator(_path_unless_url)]
    if enums := [each for each in (option.annotation, *members) if isinstance(each, EnumType)]:
        # pydantic reads only values, and those of torchvision's weights can't be written.
        named: dict[str, Any] = dict(ChainMap(*(dict(each.__members__) for each in enums)))
        named |= {each.value: each for each in named.values() if isinstance(each.value, str)}
        by_name = BeforeValidator(lambda v: named.get(v, v) if isinstance(v, str) else v)
        return Annotated[option.annotation, by_name]
    if option.annotation is not Any or not isinstance(default, bool | float | PurePath | tuple):
        return option.annotation
    wanted, written_as = (tuple, list) if isinstance(default, tuple) else (type(default), str)

    def like_default(value: Any) -> Any:
        is_convertible = isinstance(value, written_as)
        return TypeAdapter(wanted).validate_python(value) if is_convertible else value

    return Annotated[Any, BeforeValidator(like_default)]


def _path_unless_url(value: Any) -> Any:
    return Path(value) if isinstance(value, str) and value and "://" not in value else value


def _annotation(option: Option, node: Node) -> Any:
    is_typed_in = node.source.is_command_line and not node.children()
    if option.annotation is Any and isinstance(option.default, str) and is_typed_in:
        return str if node.text == "none" else str | None
    return checked_type(option)


def _tensor_in(annotation: Any) -> Any:
    """torch.Tensor, if the annotation admits it and no list: JSON spells a tensor as a list."""
    members = typing.get_args(annotation) or (annotation,)
    tensors = [m for m in members if getattr(m, "__name__", "") == "Tensor"]
    others = [m for m in members if m not in (*tensors, type(None), int, float)]
    is_container = typing.get_origin(annotation) in (list, tuple)
    return tensors[0] if tensors and not others and not is_container else None


def _parse(annotation: Any, node: Node, path: KeyPath) -> Any:
    try:
        adapter = _adapter(annotation)
    except (PydanticUserError, TypeError):
        return node.plain()  # An annotation that says nothing checkable, such as a Protocol.
    readings = [node.plain(), node.plain(as_text=True), *filter(None, [node.text])]
    # For the validator of an option that is only sometimes a path.
    failures, context = [], {"locate": node.source.locate}
    for reading in readings:
        try:
            (value,) = adapter.validate_python(
                (reading,), extra=_extra_keys(annotation), context=context
            )
            # For an `Iterable`, pydantic gives an iterator, which a second reader would find empty.
            return list(value) if isinstance(value, Iterator) else value
        except ValidationError as error:
            failures.append(error)
    raise OptsError(_describe(failures[0], annotation, node, path))


def _adapter(annotation: Any) -> TypeAdapter[Any]:
    """Building one costs far more than using it, and a sweep checks thousands of opts."""
    try:
        hash(annotation)
    except TypeError:
        return _cached_adapter.__wrapped__(annotation, "")
    return _cached_adapter(annotation, repr(annotation))  # `int | str` equals `str | int`.


@functools.lru_cache(maxsize=512)
def _cached_adapter(annotation: Any, _spelling: str) -> TypeAdapter[Any]:
    # Wrapped in a tuple because pydantic takes no config for a bare dataclass or model.
    return TypeAdapter(tuple[annotation], config=_CONFIG)


def _extra_keys(annotation: Any) -> Any:
    """A pydantic model would by default drop a misspelt key without a word."""
    config = getattr(annotation, "model_config", None)
    is_open = config is not None and config.get("extra") == "allow"
    return "forbid" if is_record(annotation) and not is_open else None


def _describe(failure: ValidationError, annotation: Any, node: Node, path: KeyPath) -> str:
    """One message, about the deepest value at fault; a union fails once for each member."""
    reasons: dict[KeyPath, list[str]] = {}
    for error in failure.errors():
        inner: KeyPath = ()
        for key in error["loc"][1:]:
            if node.find((*inner, key)) is not None:
                inner = (*inner, key)
        reason = error["msg"].removeprefix("Input should be ").removeprefix("Value error, ")
        if error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            reason = f"unknown key. {suggest(str(inner[-1]), _record_keys(annotation), 'Keys')}"
        elif error["type"].startswith("missing"):
            reason = f"needs {dotted(error['loc'][-1:])!r}"
        elif reason != error["msg"] and error["type"] != "value_error":
            reason = "should be " + reason.partition(", unable to")[0]
        reasons.setdefault(inner, []).append(reason)
    inner = max(reasons, key=len)
    culprit = node.find(inner) or node
    text = " or ".join(dict.fromkeys(reasons[inner])).replace(" or should be ", " or ")
    got = "" if text.startswith("unknown key") else f"; got {culprit.plain()!r}"
    return f"{where((*path, *inner), culprit.source)}: {text}{got}"


def _record_keys(annotation: Any) -> list[str]:
    own = getattr(annotation, "__annotations__", {}) if isinstance(annotation, type) else {}
    return [*own, *(key for arg in typing.get_args(annotation) for key in _record_keys(arg))]


def _write_back(value: Any, node: Node, path: KeyPath) -> None:
    if isinstance(value, PurePath):
        if not node.value:
            raise OptsError(f"{where(path, node.source)}: should be a path; got ''")
        node.value = str(node.source.locate(str(value)))
    elif value is None or isinstance(value, str | int | float):
        is_nan = isinstance(value, float) and math.isnan(value)
        if is_nan or (isinstance(node.value, bool) and type(value) in (int, float)):
            raise OptsError(f"{where(path, node.source)}: should be a number; got {node.value}")
        node.value = Node.of(value, node.source).value
    elif isinstance(value, dict | BaseModel) or dataclasses.is_dataclass(value):
        items = {str(k): v for k, v in value.items()} if isinstance(value, dict) else None
        for key, child in node.children():
            item = getattr(value, key, REQUIRED) if items is None else items.get(key, REQUIRED)
            _write_back(item, child, (*path, key))
    elif isinstance(value, list | tuple):
        for (position, child), item in zip(node.children(), value, strict=False):
            _write_back(item, child, (*path, position))
