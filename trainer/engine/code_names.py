"""The globals and attributes that a function's code names."""

import inspect
from types import CodeType


def names_in(code: CodeType) -> list[str]:
    """With those of the functions inside it, and in a fixed order, since checksums depend on it."""
    inner = (name for each in code.co_consts if inspect.iscode(each) for name in names_in(each))
    return [*code.co_names, *inner]
