"""Compares two sets of resolved opts."""

import json
from collections.abc import Iterator
from typing import Any

from trainer.opts.tree import KeyPath, dotted

_ABSENT = object()


def differences(old: Any, new: Any, ignored: tuple[KeyPath, ...] = ()) -> list[str]:
    """A line for each value that differs, as `key: old -> new`."""
    return list(_compare(old, new, (), ignored))


def _compare(old: Any, new: Any, path: KeyPath, ignored: tuple[KeyPath, ...]) -> Iterator[str]:
    if path in ignored:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        is_swapped = old.get("name") != new.get("name") and path != ("user",)
        for key in ["name"] if is_swapped else {**old, **new}:
            pair = old.get(key, _ABSENT), new.get(key, _ABSENT)
            yield from _compare(*pair, (*path, key), ignored)
    elif old != new and _show(old) != _show(new):  # NaN differs from itself, but reads the same.
        yield f"{dotted(path)}: {_show(old)} -> {_show(new)}"


def _show(value: Any) -> str:
    return "(not set)" if value is _ABSENT else json.dumps(value, ensure_ascii=False)
