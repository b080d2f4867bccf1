"""Resolves `${a.b}`, through OmegaConf."""

import re
from dataclasses import replace
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trainer.errors import OptsError
from trainer.opts.tree import DEFAULT, KeyPath, Node, where

_LEADING_KEY = re.compile(r"\$\{([\w.]+)\}")
_OPENING = re.compile(r"(\\*)\$\{")
_ESCAPED_OPENING = re.compile(r"(\\*)\1\\\$\{")


def interpolate(root: Node, node: Node, path: KeyPath) -> None:
    """Resolve, in place, every interpolation in `node`, which lies at `path` in `root`."""
    problems = []
    for leaf_path, leaf in list(node.leaves(path)):
        if leaf.value == "???" and leaf.source is not DEFAULT:
            problems.append(f"{where(leaf_path, leaf.source)}: is marked ??? and needs a value")
        elif _is_pending(leaf):
            try:
                _resolve(root, leaf, leaf_path)
            except OmegaConfBaseException as error:
                reason = str(error).splitlines()[0]
                problems.append(f"{where(leaf_path, leaf.source)}: {leaf.value}: {reason}")
    if problems:
        raise OptsError(*problems)


def escape(value: Any) -> Any:
    """Plain data, written so that reading it as opts interpolates nothing."""
    return _substitute(value, _OPENING, r"\1\1\\${")


def unescape(value: Any) -> Any:
    return _substitute(value, _ESCAPED_OPENING, r"\1${")


def _substitute(value: Any, pattern: re.Pattern[str], replacement: str) -> Any:
    if isinstance(value, dict):
        return {key: _substitute(item, pattern, replacement) for key, item in value.items()}
    if isinstance(value, list):
        return [_substitute(item, pattern, replacement) for item in value]
    return pattern.sub(replacement, value) if isinstance(value, str) else value


def _is_pending(leaf: Node) -> bool:
    is_text = isinstance(leaf.value, str)
    return is_text and "${" in leaf.value and leaf.source is not DEFAULT and not leaf.is_literal


def _resolve(root: Node, leaf: Node, path: KeyPath) -> None:
    value: Any = OmegaConf.create(_unresolved(root))
    for key in path:
        value = value[key]
    if OmegaConf.is_config(value):
        value = OmegaConf.to_container(value, resolve=True)
    # A path that begins with another value is relative to wherever that value was written.
    leading = _LEADING_KEY.match(leaf.value)
    origin = root.find(tuple(leading[1].split("."))) if leading else None
    if origin is not None and origin.source is not DEFAULT:
        leaf.source = replace(leaf.source, folder=origin.source.folder)
    leaf.value = Node.of(value, leaf.source, path).value
    leaf.text = str(value) if isinstance(value, int | float) else None
    if leading and leading.end() == len(leading.string) and origin is not None:
        leaf.text = origin.text or leaf.text
    for _, resolved in leaf.leaves():
        resolved.is_literal = True


def _unresolved(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _unresolved(child) for key, child in node.value.items()}
    if isinstance(node.value, list):
        return [_unresolved(child) for child in node.value]
    return node.value if _is_pending(node) else escape(node.value)
