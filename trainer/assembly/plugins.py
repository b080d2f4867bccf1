"""The module maps that installed packages bring, through an entry point."""

import functools
import sys
from collections.abc import Mapping
from importlib.metadata import entry_points
from types import ModuleType
from typing import Any

from trainer.errors import OptsError

GROUP = "modmap.module_maps"


@functools.cache
def plugin_maps() -> list[tuple[Any, str | None]]:
    """Each map and its module's file, in the alphabetical order of the entry points."""
    maps = []
    for point in sorted(entry_points(group=GROUP), key=lambda point: point.name):
        label = f"the entry point {point.name} = {point.value}"
        try:
            module_map = point.load()
        except Exception as error:
            # Not skipped: a name that it shadows would silently mean another module.
            raise OptsError(f"{label} ({GROUP}) can't be imported: {error!r}") from error
        if not isinstance(module_map, ModuleType | Mapping):
            raise OptsError(f"{label} ({GROUP}) is neither a Python module nor a mapping")
        maps.append((module_map, getattr(sys.modules[point.module], "__file__", None)))
    return maps
