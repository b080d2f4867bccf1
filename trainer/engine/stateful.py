"""Finds the objects with `state_dict` and `load_state_dict` in what a stage returned."""

import functools
import inspect
from collections.abc import Iterator
from typing import Any

_DEEPEST = 3


def is_stateful(value: Any) -> bool:
    methods = (getattr(type(value), name, None) for name in ("state_dict", "load_state_dict"))
    return all(map(callable, methods))


def find_stateful(roots: dict[str, Any], ignored: list[Any]) -> dict[str, Any]:
    """Each object once, by the first path to it.

    A function's closure is searched too: a scheduler that `update` closes over would otherwise
    start again from 0 on a resume, with no sign of it.
    """
    found, seen = {}, set(map(id, ignored))

    def visit(path: str, value: Any, depth: int) -> None:
        if id(value) in seen or isinstance(value, type):
            return
        if is_stateful(value):
            seen.add(id(value))
            found[path] = value
        elif depth < _DEEPEST:
            for name, inner in held_by(value, depth):
                visit(f"{path}.{name}", inner, depth + 1)

    for name, root in roots.items():
        visit(name, root, 0)
    return found


def held_by(value: Any, depth: int) -> Iterator[tuple[Any, Any]]:
    if inspect.isfunction(value):
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            try:
                yield name, cell.cell_contents
            except ValueError:  # Not assigned yet.
                continue
        yield from enumerate(value.__defaults__ or ())
    elif inspect.ismethod(value):
        yield "self", value.__self__
    elif isinstance(value, functools.partial):
        yield from (("func", value.func), *enumerate(value.args), *value.keywords.items())
    elif isinstance(value, dict | list | tuple) and len(value) <= 100:
        yield from value.items() if isinstance(value, dict) else enumerate(value)
    elif callable(value) or depth <= 1:
        yield from () if inspect.ismodule(value) else getattr(value, "__dict__", {}).items()
