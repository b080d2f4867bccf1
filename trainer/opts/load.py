"""Turns what the user gave (a file, a recipe's name or a mapping, and overrides) into one tree."""

import functools
import hashlib
import json
import os
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trainer.errors import OptsError, suggest
from trainer.opts.command_line import apply_overrides
from trainer.opts.files import display_name, read_tree
from trainer.opts.limits import MAX_PARENTS, TOO_DEEP, Tally
from trainer.opts.merge import merge
from trainer.opts.recipes import shipped_recipes
from trainer.opts.settings import SECTIONS
from trainer.opts.tree import DEFAULT, Node, Source, where

OptsLike = Mapping[str, Any] | DictConfig | str | os.PathLike[str]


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
        return _layers(_read(file), (file,), [], Tally()), file.stem
    return _layers(_from_mapping(opts, here), (), [], Tally()), None


def _from_mapping(opts: Any, source: Source) -> Node:
    if not isinstance(opts, Mapping):
        given = reprlib.repr(opts)
        raise OptsError(f"opts are a dict, an OmegaConf config or a file's path, not {given}")
    try:
        if isinstance(opts, DictConfig):
            # A part of a larger config may interpolate keys that lie outside it.
            opts = OmegaConf.to_container(opts, resolve=opts._get_parent() is not None)
        return Node.of(opts, source)
    except OmegaConfBaseException as error:
        reason = str(error).partition("\n")[0]
        raise OptsError(f"{error.full_key} ({source.label}): {reason}") from None
    except RecursionError:
        raise OptsError(TOO_DEEP) from None


def _find_file(name: str, source: Source) -> Path:
    file, recipes = source.locate(name), shipped_recipes()
    if name in recipes and not os.path.isfile(file):
        return recipes[name]
    if os.path.exists(file):
        # Through links, so that `../data` is the same folder from wherever the file is named.
        return file.parent.resolve() / file.name
    if file.suffix or os.sep in name:
        raise OptsError(f"no such opts file: {file}")
    raise OptsError(f"{name!r} is neither a file nor a recipe. {suggest(name, recipes, 'Recipes')}")


def _read(file: Path) -> Node:
    label = f"recipe {file.stem}" if file in shipped_recipes().values() else display_name(file)
    return read_tree(file, Source(label, file.parent))


def _layers(tree: Node, chain: tuple[Path, ...], named: list[Path], tally: Tally) -> list[Node]:
    """`tree` after its ancestors, oldest first.

    `chain` holds the files that led to it, and `named` every entry of `extends` so far.
    """
    tree.measure(tally)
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
        named.append(file)
        if len(named) > MAX_PARENTS:
            raise OptsError(f"{place}: opts extend at most {MAX_PARENTS} files, over all levels")
        if named.count(file) > 1:
            continue  # A shared ancestor must not undo what the first parent changed.
        inherited = _read(file)
        output = inherited.value.get("output")
        if output is not None and output.is_mapping:
            output.value.pop("folder", None)
        layers += _layers(inherited, (*chain, file), named, tally)
    return [*layers, tree]
