"""The module maps that installed packages bring, through an entry point."""

import functools
from collections.abc import Mapping
from importlib.metadata import entry_points
from types import ModuleType
from typing import Any

from trainer.errors import OptsError

GROUP = "modmap.module_maps"


@functools.cache
def plugin_maps() -> dict[str, Any]:
    """By the name of each one's entry point, in alphabetical order."""
    maps = {}
    for point in sorted(entry_points(group=GROUP), key=lambda point: point.name):
        label = f"the entry point {point.name} = {point.value}"
        try:
            maps[label] = point.load()
        except Exception as error:
            # Not skipped: a name that it shadows would silently mean another module.
            raise OptsError(f"{label} ({GROUP}) can't be imported: {error!r}") from error
        if not isinstance(maps[label], ModuleType | Mapping):
            raise OptsError(f"{label} ({GROUP}) is neither a Python module nor a mapping")
    return maps
