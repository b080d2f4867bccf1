"""Finds the user's files that other files import, by reading them.

An import inside a function hasn't happened yet when a run folder's checksums are compared.
"""

import ast
import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from trainer.assembly.built_in import PACKAGE
from trainer.assembly.importing import is_found_in


def with_siblings(files: Iterable[Path], folders: Sequence[Path]) -> set[Path]:
    """`files`, and all that they import from `folders` or from beside themselves."""
    found: set[Path] = set()
    waiting = list(files)
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting += _imported_by(file, [*folders, file.parent])
    return found


def _imported_by(file: Path, folders: Sequence[Path]) -> Iterator[Path]:
    for level, name in _imports_in(file.read_bytes()):
        parts = name.split(".")
        if level:
            roots = list(file.parents[level - 1 : level])
        elif parts[0].isidentifier() and parts[0] not in ("trainer", PACKAGE):
            roots = [folder for folder in folders if is_found_in(parts[0], folder)]
        else:
            continue
        for path in (root.joinpath(*parts[: i + 1]) for root in roots for i in range(len(parts))):
            yield from filter(Path.is_file, (Path(f"{path}.py"), path / "__init__.py"))


@functools.lru_cache(maxsize=256)  # Every trial of a sweep reads the same files.
def _imports_in(source: bytes) -> tuple[tuple[int, str], ...]:
    try:
        return tuple(_imports(ast.parse(source)))
    except (SyntaxError, ValueError):
        return ()  # Compiled, or broken, which its import will say.


def _imports(node: ast.AST) -> Iterator[tuple[int, str]]:
    """The number of leading dots, and the name, of each import that a run could reach."""
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.Import(names):
            yield from ((0, alias.name) for alias in names)
        case ast.ImportFrom(module, names, level):
            yield from ((level, f"{module or ''}.{alias.name}".lstrip(".")) for alias in names)
        case ast.Call(function, [ast.Constant(str(name)), *_]):
            if ast.unparse(function).endswith(("import_module", "__import__")):
                yield 0, name
        case ast.If(test, _, otherwise):
            if ast.unparse(test).endswith(("TYPE_CHECKING", "__name__ == '__main__'")):
                children = list(otherwise)
    for child in children:
        yield from _imports(child)
