"""Applies `key=value` overrides."""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from trainer.errors import OptsError
from trainer.opts.from_yaml import RunawayError, compose
from trainer.opts.limits import Tally
from trainer.opts.merge import holds_references, merge
from trainer.opts.reference import long_form
from trainer.opts.settings import REFERENCE_PATHS, SECTIONS, STAGE_PATHS, section_keys
from trainer.opts.tree import KeyPath, Node, Source, dotted

KEY = re.compile(r"[^\s=.+~-][^=.]*(\.[^=.]+)*")

_OVERRIDE = re.compile(rf"\s*{KEY.pattern}=")
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*(_[0-9]{3})*)")
_DECIMAL = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
#: Python refuses to read or print a whole number of thousands of digits.
_LONGEST_NUMBER = 300


def apply_overrides(
    tree: Node,
    overrides: Sequence[str],
    has_stages: bool = True,
    parsed: Sequence[tuple[str, Node]] = (),
) -> Node:
    """`parsed` are further overrides, whose values are nodes already."""
    source = Source.command_line()
    if isinstance(overrides, str | Mapping):
        raise OptsError(f'overrides are a list of "key=value" texts, not {overrides!r}')
    malformed = [item for item in overrides if not _OVERRIDE.match(str(item))]
    if malformed:
        raise OptsError(*(f"{item!r} is not an override: write key=value" for item in malformed))
    pairs = [item.split("=", 1) for item in overrides]
    as_path = expand_short_name if has_stages else lambda key: tuple(key.strip().split("."))
    values = itertools.chain(((key, parse_value(text, source)) for key, text in pairs), parsed)
    assignments, tally = [], Tally()
    for key, value in values:
        value.measure(tally, as_path(key))
        assignments.append((as_path(key), value))
    # A new name drops the old component's options, so names go before the options below them.
    assignments.sort(key=lambda pair: len(pair[0]) - _is_a_name(pair[0]))
    for path, value in assignments:
        if path == ("extends",):
            raise OptsError("extends (command line): only a file or a dict can extend another")
        tree = _assign(tree, (), path, value)
    return tree


def expand_short_name(key: str) -> tuple[str, ...]:
    first, *rest = key.strip().split(".")
    names_section_key = first in SECTIONS and rest and rest[0] in section_keys(first)
    if first in STAGE_PATHS and not names_section_key:
        return (*STAGE_PATHS[first], *rest)
    return (first, *rest)


def _is_a_name(path: KeyPath) -> bool:
    return path[-1] == "name" and holds_references(path[:-1])


def _assign(node: Node, path: KeyPath, rest: tuple[str, ...], value: Node) -> Node:
    """`node`, which is at `path`, with `value` merged in at `rest` below it."""
    if not rest:
        return merge(node, value, path)
    key = rest[0]
    if isinstance(node.value, list):
        if not (key.isdecimal() and int(key) < len(node.value)):
            raise OptsError(
                f"{dotted((*path, key))} (command line): {dotted(path)} is a list of "
                f"{len(node.value)}; name an item by its position, from 0, or give the whole list"
            )
        items = list(node.value)
        items[int(key)] = _assign(items[int(key)], (*path, int(key)), rest[1:], value)
        return Node(items, node.source)
    if path in REFERENCE_PATHS and node.is_mapping:
        node = long_form(node)
    if node.is_mapping and key in node.value and rest != ("name",):
        child = _assign(node.value[key], (*path, key), rest[1:], value)
        return Node({**node.value, key: child}, node.source)
    for key in reversed(rest):
        value = Node({key: value}, value.source)
    return merge(node, value, path)


def parse_value(text: str, source: Source) -> Node:
    if text.startswith(("[", "{")):
        try:
            node = _from_flow(compose(text), source)
        except RunawayError as error:
            raise OptsError(f"{text[:40]}... ({source.label}): {error.problem}") from None
        except (yaml.YAMLError, UnicodeError):
            pass  # Text that merely begins with a bracket.
        else:
            node.text = text
            return node
    return Node(_scalar(text), source, text)


def _from_flow(node: Any, source: Source) -> Node:
    if isinstance(node, yaml.SequenceNode):
        return Node([_from_flow(item, source) for item in node.value], source)
    if isinstance(node, yaml.MappingNode):
        return _mapping_from_flow(node.value, source)
    is_quoted = bool(node.style)
    return Node(node.value if is_quoted else _scalar(node.value), source, node.value)


def _mapping_from_flow(pairs: list[tuple[Any, Any]], source: Source) -> Node:
    items = {}
    for key, item in pairs:
        name, value = str(key.value), _from_flow(item, source)
        if ":" in name and not key.style and value.text == "":
            name, text = name.split(":", 1)  # To YAML, `{a:1}` is the key "a:1" with no value.
            value = Node(_scalar(text), source, text)
        if name in items:
            raise OptsError(f"{source.label}: found duplicate key {name}")
        items[name] = value
    return Node(items, source)


def _scalar(text: str) -> Any:
    """Narrower than YAML, which would read `007` as 7 and `no` as false."""
    if len(text) > _LONGEST_NUMBER:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    if _DECIMAL.fullmatch(text):
        return float(text)
    return _WORDS.get(text.lower(), text)
