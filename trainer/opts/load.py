"""Turns what the user gave (a file, a recipe's name or a mapping, and overrides) into one tree."""

import functools
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from trainer.errors import OptsError, suggest
from trainer.opts.command_line import apply_overrides
from trainer.opts.files import display_name, read_tree
from trainer.opts.merge import merge
from trainer.opts.recipes import shipped_recipes
from trainer.opts.settings import SECTIONS
from trainer.opts.tree import DEFAULT, Node, Source, where

OptsLike = Mapping[str, Any] | DictConfig | str | os.PathLike[str]

MAX_EXTENDED_FILES = 100


def load_opts(
    opts: OptsLike, overrides: Sequence[str] = (), parsed: Sequence[tuple[str, Node]] = ()
) -> Node:
    """All the layers merged: parent files, the opts themselves, then the overrides."""
    layers, run_name = _all_layers(opts)
    for layer in layers:
        for key, item in layer.children():
            if item.value is None and key in (*SECTIONS, "user"):
                del layer.value[key]  # A heading with nothing under it.
    tree = apply_overrides(functools.reduce(merge, layers), overrides, parsed=parsed)
    output = tree.value.setdefault("output", Node({}, DEFAULT))
    if output.is_mapping and output.value.get("folder", Node(None, DEFAULT)).value is None:
        digest = hashlib.sha256(json.dumps(tree.plain(), sort_keys=True).encode()).hexdigest()
        output.value["folder"] = Node(f"runs/{run_name or digest[:12]}", DEFAULT)
    return tree


def load_config(opts: OptsLike, overrides: Sequence[str] = ()) -> Node:
    """The same for a trainer that isn't assembled: it has no stages, and no run folder."""
    layers, _ = _all_layers(opts)
    return apply_overrides(functools.reduce(merge, layers), overrides, has_stages=False)


def _all_layers(opts: OptsLike) -> tuple[list[Node], str | None]:
    """And the file's stem, if there is a file."""
    here = Source("opts", Path.cwd())
    if isinstance(opts, str | os.PathLike):
        file = _find_file(os.fspath(opts), here)
        return _layers(_read(file), (file,), []), file.stem
    return _layers(Node.of(_as_mapping(opts), here), (), []), None


def _as_mapping(opts: Any) -> Any:
    if isinstance(opts, DictConfig):
        # A part of a larger config may interpolate keys that lie outside it.
        return OmegaConf.to_container(opts, resolve=opts._get_parent() is not None)
    if not isinstance(opts, Mapping):
        raise OptsError(f"opts are a dict, an OmegaConf config or a file's path, not {opts!r}")
    return opts


def _find_file(name: str, source: Source) -> Path:
    file, recipes = source.locate(name), shipped_recipes()
    if os.path.isfile(file):
        # Through links, so that `../data` is the same folder from wherever the file is named.
        return file.parent.resolve() / file.name
    if name in recipes:
        return recipes[name]
    if os.path.isdir(file):
        raise OptsError(f"{file} is a folder, not an opts file")
    if file.suffix or os.sep in name:
        raise OptsError(f"no such opts file: {file}")
    raise OptsError(f"{name!r} is neither a file nor a recipe. {suggest(name, recipes, 'Recipes')}")


def _read(file: Path) -> Node:
    label = f"recipe {file.stem}" if file in shipped_recipes().values() else display_name(file)
    return read_tree(file, Source(label, file.parent))


def _layers(tree: Node, chain: tuple[Path, ...], seen: list[Path]) -> list[Node]:
    """`tree` after its ancestors, oldest first. `chain` holds the files that led to it."""
    tree.value.pop("$schema", None)  # For editors.
    extends = tree.value.pop("extends", None)
    if extends is None or extends.is_none:
        return [tree]
    layers = []
    for parent in extends.value if isinstance(extends.value, list) else [extends]:
        place = where(("extends",), parent.source)
        if not isinstance(parent.value, str):
            raise OptsError(f"{place}: give a file, a recipe's name or a list of them")
        try:
            file = _find_file(parent.value, parent.source)
        except OptsError as error:
            raise OptsError(f"{place}: {error}") from None
        if file in chain:
            cycle = " -> ".join(display_name(link) for link in (*chain, file))
            raise OptsError(f"{place}: the files extend each other: {cycle}")
        if file in seen:
            continue  # A shared ancestor must not undo what the first parent changed.
        seen.append(file)
        if len(seen) > MAX_EXTENDED_FILES:
            raise OptsError(f"{place}: opts extend at most {MAX_EXTENDED_FILES} files")
        inherited = _read(file)
        output = inherited.value.get("output")
        if output is not None and output.is_mapping:
            output.value.pop("folder", None)
        layers += _layers(inherited, (*chain, file), seen)
    return [*layers, tree]
