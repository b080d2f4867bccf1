import sys
from pathlib import Path

import pytest

from tests.support import write
from trainer.assembly.plugins import plugin_maps


@pytest.fixture
def install(monkeypatch):
    """Puts a package of one module on the path, with the metadata that pip would write."""
    modules = []

    def install(module, source, **points):
        site = Path("site").absolute()
        write(site / f"{module}.py", source)
        info = site / f"{module}-1.0.dist-info"
        write(info / "METADATA", f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        lines = [f"{name} = {value}" for name, value in points.items()]
        write(info / "entry_points.txt", "\n".join(["[modmap.module_maps]", *lines]))
        monkeypatch.syspath_prepend(site)
        modules.append(module)
        plugin_maps.cache_clear()

    yield install
    plugin_maps.cache_clear()
    for module in modules:
        sys.modules.pop(module, None)
