"""Presets: small files of options, at `presets/<name>/<preset>.yaml` beside a module or a map."""

import os
from collections.abc import Iterable
from pathlib import Path

from trainer.errors import OptsError, suggest
from trainer.opts.files import SUFFIXES, read_tree
from trainer.opts.reference import long_form
from trainer.opts.tree import Node, Source


def find_presets(name: str, folders: Iterable[Path]) -> dict[str, Path]:
    """Each preset's file, by the preset's name. The first folder that has one wins."""
    presets: dict[str, Path] = {}
    for folder in folders:
        home = folder / "presets" / name
        for file in sorted(home.rglob("*"), key=lambda file: (len(file.stem), file)):
            if file.suffix.lower() in SUFFIXES and not file.name.startswith("."):
                presets.setdefault(os.path.splitext(file.relative_to(home).as_posix())[0], file)
    return presets


def read_preset(name: str, preset: str, presets: dict[str, Path]) -> Node:
    if preset not in presets:
        raise OptsError(f"{name!r} has no preset {preset!r}. {suggest(preset, presets, 'Presets')}")
    file = presets[preset]
    return long_form(read_tree(file, Source(f"preset {name}/{preset}", file.parent)))
