"""Reads YAML text, keeping how each value was spelt. Its errors are PyYAML's, with their lines."""

import os
import re
from dataclasses import dataclass
from typing import Any

import yaml
from yaml.constructor import SafeConstructor

from trainer.opts.limits import MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY
from trainer.opts.tree import Node, Source

_TAG = "tag:yaml.org,2002:"
#: What YAML 1.1 reads as a number that nobody means: 010 as 8, 1:30 as 90, 2024_01 as 202401.
_ONLY_LOOKS_NUMERIC = re.compile(r"^[-+]?0[0-9_]+$|:|^[0-9_]*_(?![0-9]{3}(?![0-9]))")
#: What it reads as text, though a number is meant: 1e-4, -.5.
_FLOAT = re.compile(r"[-+]?([0-9][0-9_]*+(\.[0-9_]*+)?(?=[eE])|\.[0-9]++)([eE][-+]?[0-9]+)?$")
_INDENT_WITH_TABS = re.compile(r"^ *+\t[ \t]*", re.MULTILINE)
_TAB_WIDTHS = (2, 3, 4, 8)


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    pass


_Loader.add_implicit_resolver(f"{_TAG}float", _FLOAT, list("-+.0123456789"))


class RunawayError(yaml.MarkedYAMLError):
    """The text is YAML, but is past a limit."""


def from_yaml(text: str, source: Source) -> Node:
    try:
        return _read(text, source)
    except yaml.MarkedYAMLError as error:
        if isinstance(error, RunawayError) or not _INDENT_WITH_TABS.search(text):
            raise
    return _read_with_tabs(text, source)


def _read(text: str, source: Source) -> Node:
    document = compose(text)
    return Node(None, source) if document is None else _tree(document, source)


def _read_with_tabs(text: str, source: Source) -> Node:
    """YAML forbids indenting with tabs. They are read where their width makes no difference."""
    readings, failures = [], []
    for width in _TAB_WIDTHS:
        try:
            readings.append(_read(_with_spaces(text, width), source))
        except RunawayError:
            raise
        except yaml.MarkedYAMLError as error:
            failures.append(error)
    if not readings:
        raise max(failures, key=lambda error: error.problem_mark.line if error.problem_mark else 0)
    if any(repr(each.plain()) != repr(readings[0].plain()) for each in readings):
        line = next(i for i, each in enumerate(text.split("\n")) if _INDENT_WITH_TABS.match(each))
        raise yaml.MarkedYAMLError(
            problem="a tab indents this line, and what the file means depends on how wide a tab "
            "is. Indent with spaces.",
            problem_mark=yaml.Mark("", 0, line, 0, None, 0),
        )
    return readings[0]


def _with_spaces(text: str, width: int) -> str:
    return _INDENT_WITH_TABS.sub(lambda indent: indent[0].expandtabs(width), text)


def compose(text: str) -> Any:
    """PyYAML's nodes, which are safe to walk: finite, and within the limits."""
    try:
        _measure(text)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and may get there first.
            raise RunawayError(problem=TOO_DEEP, problem_mark=error.problem_mark) from None
        raise
    return yaml.compose(text, _Loader)


@dataclass
class _Extent:
    anchor: str | None = None
    values: int = 1
    depth: int = 0


def _measure(text: str) -> None:
    """From the parser's events, so that nothing is built, nor any recursion begun, before it."""
    opened, anchored, total = [_Extent()], dict[str | None, _Extent](), 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionEndEvent):
            inner = opened.pop()
            anchored[inner.anchor] = inner
        elif isinstance(event, yaml.NodeEvent):
            inner = _Extent()
            if isinstance(event, yaml.AliasEvent):
                if any(each.anchor == event.anchor for each in opened):
                    raise _runaway(f"the alias *{event.anchor} is inside what it names", event)
                inner = anchored.get(event.anchor, inner)
            total += inner.values
            if total > MAX_VALUES:
                raise _runaway(TOO_MANY, event)
            if len(opened) - 1 + inner.depth > MAX_DEPTH:
                raise _runaway(TOO_DEEP, event)
            if isinstance(event, yaml.CollectionStartEvent):
                opened.append(_Extent(event.anchor))
                continue
        else:
            continue
        opened[-1].values += inner.values
        opened[-1].depth = max(opened[-1].depth, inner.depth + 1)


def _tree(item: Any, source: Source) -> Node:
    kind = item.tag.removeprefix(_TAG)
    if isinstance(item, yaml.MappingNode) and kind == "map":
        return Node(_items(item, source), source)
    if isinstance(item, yaml.SequenceNode) and kind == "seq":
        return Node([_tree(each, source) for each in item.value], source)
    if isinstance(item, yaml.SequenceNode) and kind.startswith("python/object/apply:pathlib."):
        # As OmegaConf saves a path.
        return Node(os.path.join("", *(str(each.value) for each in item.value)), source)
    if isinstance(item, yaml.ScalarNode):
        if kind in ("str", "timestamp", "value", "merge"):
            return Node(item.value, source)
        if kind == "null":
            return Node(None, source)
        if kind in ("bool", "int", "float"):
            # So that `no` or `1.10`, given for an option that wants text, stays that text.
            return Node(_number_or_flag(item), source, item.value)
    raise _fault(f"opts hold only what JSON can, so not {item.tag.replace(_TAG, '!!')}", item)


def _number_or_flag(item: yaml.ScalarNode) -> Any:
    if _ONLY_LOOKS_NUMERIC.search(item.value):
        return item.value
    try:
        return SafeConstructor().construct_object(item)
    except (ValueError, LookupError):
        raise _fault(f"can't be read as {item.tag.replace(_TAG, '!!')}", item) from None


def _items(mapping: yaml.MappingNode, source: Source) -> dict[str, Node]:
    merged: dict[str, Node] = {}
    own: dict[str, Node] = {}
    for key, item in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _fault("a key is text, not a list or a mapping", key)
        value = _tree(item, source)
        if key.tag == f"{_TAG}merge":
            for parent in value.value if isinstance(value.value, list) else [value]:
                if not parent.is_mapping:
                    raise _fault("<< takes a mapping, or a list of them", item)
                for name, inherited in parent.children():
                    merged.setdefault(name, inherited)
        elif key.value in own:
            raise _fault(f"found duplicate key {key.value}", key)
        elif key.value.startswith("\xa0") and not key.style:
            raise _fault("YAML is indented with plain spaces", key)
        else:
            own[key.value] = value
    return merged | own


def _fault(problem: str, item: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=item.start_mark)


def _runaway(problem: str, event: Any) -> RunawayError:
    return RunawayError(problem=problem, problem_mark=event.start_mark)
