"""Finds the shipped recipes."""

import functools
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]


@functools.cache
def shipped_recipes() -> dict[str, Path]:
    """Each recipe's file, by name."""
    installed, checkout = _PACKAGE / "recipes", _PACKAGE.parent / "recipes"
    folder = installed if installed.is_dir() else checkout
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}
