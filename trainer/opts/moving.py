"""Follows the paths in saved opts after their project has moved, run folder and all."""

import os
from typing import Any

from trainer.opts.reference import Reference
from trainer.opts.tree import DEFAULT


def moved(path: str, old_folder: str, new_folder: str) -> str:
    """Where `path` is now, if it moved along with the run folder."""
    return os.path.normpath(os.path.join(new_folder, os.path.relpath(path, old_folder)))


def followed(saved: Any, current: Any, old_folder: str, new_folder: str) -> Any:
    """`saved`, with each path replaced by `current`'s where only the move tells them apart."""
    if isinstance(saved, dict) and isinstance(current, dict):
        return {k: followed(v, current.get(k), old_folder, new_folder) for k, v in saved.items()}
    if isinstance(saved, list) and isinstance(current, list) and len(saved) == len(current):
        return [
            followed(*pair, old_folder, new_folder) for pair in zip(saved, current, strict=True)
        ]
    is_path = isinstance(saved, str) and os.path.isabs(saved)
    return current if is_path and moved(saved, old_folder, new_folder) == current else saved


def found_again(saved: Any, old_folder: str, new_folder: str) -> Any:
    """`saved`, with each path that is gone replaced by one that exists since the move."""
    if isinstance(saved, dict):
        return {key: found_again(item, old_folder, new_folder) for key, item in saved.items()}
    if isinstance(saved, list):
        return [found_again(item, old_folder, new_folder) for item in saved]
    if not (isinstance(saved, str) and os.path.isabs(saved)) or _exists(saved):
        return saved
    now = moved(saved, old_folder, new_folder)
    return now if _exists(now) else saved


def _exists(path: str) -> bool:
    """It may be a reference to something in a file."""
    named = Reference.parse(path, DEFAULT)
    return os.path.exists(path) or (named.is_file and os.path.isfile(named.target))
