"""Imports a library that only some modules need."""

import importlib
from typing import Any

from trainer import OptsError


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise OptsError(
            f"this module needs {module} ({error}). In modmap's checkout, run: "
            f'pip install ".[{extra}]"'
        ) from None
