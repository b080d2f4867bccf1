"""The built-in map: the files of the package `module_maps`, listed without being imported."""

import ast
import functools
import importlib
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from trainer.assembly.kinds import KINDS, Kind

PACKAGE = "module_maps"


@dataclass(frozen=True)
class BuiltIn:
    kind: Kind
    file: Path

    def load(self) -> ModuleType:
        return importlib.import_module(f"{PACKAGE}.{self.kind.folder}.{self.file.stem}")

    def docstring(self) -> str:
        return ast.get_docstring(ast.parse(self.file.read_bytes())) or ""


@functools.cache
def built_in_map() -> dict[str, BuiltIn]:
    # By its place beside `trainer`: a user's own module_maps.py may come first on sys.path.
    package = Path(__file__).resolve().parents[2] / PACKAGE
    return {
        file.stem: BuiltIn(kind, file)
        for kind in KINDS.values()
        for file in sorted((package / kind.folder).glob("[!_]*.py"))
    }
