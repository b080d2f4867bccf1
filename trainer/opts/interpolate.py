"""Resolves `${a.b}`, through OmegaConf."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trainer.errors import OptsError
from trainer.opts.settings import STAGE_PATHS
from trainer.opts.tree import DEFAULT, KeyPath, Node, where

_KEY = re.compile(r"(?<!\\)\$\{([\w.]+)\}")
_RUN_FOLDER = ("output", "folder")
_OPENING = re.compile(r"(\\*)\$\{")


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
    if isinstance(value, dict):
        return {key: escape(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escape(item) for item in value]
    return _OPENING.sub(r"\1\1\\${", value) if isinstance(value, str) else value


def _is_pending(leaf: Node) -> bool:
    is_text = isinstance(leaf.value, str)
    return is_text and "${" in leaf.value and leaf.source is not DEFAULT and not leaf.is_literal


def _resolve(root: Node, leaf: Node, path: KeyPath) -> None:
    value: Any = OmegaConf.create(_unresolved(root, root))
    for key in path:
        value = value[key]
    if OmegaConf.is_config(value):
        value = OmegaConf.to_container(value, resolve=True)
    whole = _KEY.fullmatch(leaf.value)
    origin = root.find(_path_in(whole)) if whole else None
    leaf.source = replace(leaf.source, folder=_starting_folder(root, leaf, path))
    leaf.value = Node.of(value, leaf.source, path).value
    leaf.text = str(value) if isinstance(value, int | float) else None
    if origin is not None:
        leaf.text = origin.text or leaf.text
    for _, resolved in leaf.leaves():
        resolved.is_literal = True


def _starting_folder(root: Node, leaf: Node, path: KeyPath) -> Path:
    """A path that begins with another value is relative to wherever that value is relative to."""
    if path == _RUN_FOLDER:
        return Path.cwd()
    if _is_pending(leaf) and (leading := _KEY.match(leaf.value)):
        origin = root.find(path := _path_in(leading))
        if origin is not None and (origin.source is not DEFAULT or path == _RUN_FOLDER):
            return _starting_folder(root, origin, path)
    return leaf.source.folder


def _path_in(interpolation: re.Match[str]) -> KeyPath:
    return tuple(interpolation[1].split("."))


def _unresolved(root: Node, node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _unresolved(root, child) for key, child in node.value.items()}
    if isinstance(node.value, list):
        return [_unresolved(root, child) for child in node.value]
    if not _is_pending(node):
        return escape(node.value)

    def by_name(interpolation: re.Match[str]) -> str:
        """Within other text, a stage stands for its name, not for its mapping of options."""
        path = _path_in(interpolation)
        is_stage = path in STAGE_PATHS.values() and root.find((*path, "name")) is not None
        is_within_text = interpolation[0] != node.value
        return f"${{{interpolation[1]}.name}}" if is_stage and is_within_text else interpolation[0]

    return _KEY.sub(by_name, node.value)
