"""Imports a user's files and their siblings, so that one experiment never sees another's."""

import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from trainer.assembly.built_in import PACKAGE
from trainer.assembly.maps import DECORATED, MODULE_MAPS, Entry, members
from trainer.errors import OptsError

_SITE_PACKAGES = {sysconfig.get_path("purelib"), sysconfig.get_path("platlib")}


class ImportScope:
    """The folders and modules that one experiment adds to Python's import system.

    One scope is active at a time. It stays so after its run, which keeps its classes picklable.
    """

    _active: ClassVar["ImportScope | None"] = None

    def __init__(self) -> None:
        importlib.import_module(PACKAGE)  # Before a user's folder can shadow it.
        self._folders: list[Path] = []
        self._path_entries: list[str] = []
        self._files: dict[Path, ModuleType] = {}
        self._parked: dict[str, ModuleType] = {}
        self._foreign: set[str] = set()
        #: What its files registered with the global registry, which comes and goes with them.
        self.decorated: list[Entry] = []
        self.activate()

    @classmethod
    def active(cls) -> "ImportScope":
        return cls._active or cls()

    def activate(self) -> None:
        if ImportScope._active is self:
            return
        if ImportScope._active is not None:
            ImportScope._active._deactivate()
        ImportScope._active = self
        self._foreign = set(sys.modules)
        for name, module in self._parked.items():
            sys.modules.setdefault(name, module)
        for entry in self.decorated:
            DECORATED.entries.setdefault((entry.kind, entry.name), entry)
        for folder in self._folders:
            self._put_on_path(folder)
        importlib.invalidate_caches()

    def add_folder(self, folder: Path) -> None:
        if folder not in self._folders:
            self._folders.append(folder)
            self._put_on_path(folder)

    @property
    def folders(self) -> list[Path]:
        return list(self._folders)

    def source_files(self) -> list[Path]:
        """The user's files that have been imported so far."""
        siblings = (getattr(module, "__file__", None) for module in self._own_modules().values())
        return sorted({*self._files, *(Path(file) for file in siblings if file)})

    def import_file(self, file: Path) -> ModuleType:
        if file not in self._files:
            if not os.path.isfile(file):
                raise OptsError(f"no such file: {file}")
            root = file.parent
            while root != root.parent and (root / "__init__.py").is_file():
                root = root.parent
            self.add_folder(root)
            with _showing_traceback(file.name), self._noting_decorated():
                self._files[file] = self._load(file, root)
        return self._files[file]

    def import_path(self, path: str) -> Any:
        """A module, or what is in one: `pkg.module` or `pkg.module.thing`."""
        if not all(part.isidentifier() for part in path.split(".")):
            raise OptsError(f"{path!r} is not an import path")
        with _showing_traceback(path), self._noting_decorated():
            try:
                return importlib.import_module(path)
            except ModuleNotFoundError as error:
                if not f"{path}.".startswith(f"{error.name}."):
                    raise  # The module is there, and one of its own imports failed.
                missing = error.name
        parent, _, attribute = path.rpartition(".")
        if missing == path and hasattr(sys.modules.get(parent), attribute):
            return getattr(sys.modules[parent], attribute)
        raise OptsError(f"can't import {path!r}: there is no module {missing!r}")

    @contextmanager
    def _noting_decorated(self) -> Iterator[None]:
        before = dict(DECORATED.entries)
        try:
            yield
        finally:
            now = DECORATED.entries.items()
            self.decorated += [entry for key, entry in now if before.get(key) is not entry]

    def _load(self, file: Path, root: Path) -> ModuleType:
        name = ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        for imported in (sys.modules.get(name), sys.modules.get("__main__")):
            if _is_from(imported, file):
                assert imported is not None
                return imported
        top = name.partition(".")[0]
        if file.suffix != ".py" or not top.isidentifier() or not is_found_in(top, root):
            # Python can't import it by name, or the name is taken, as trainer.py's is.
            self.add_folder(file.parent)
            name = f"_modmap_{hashlib.sha256(bytes(file)).hexdigest()[:12]}"
        elif root != file.parent:
            self.add_folder(file.parent)
            return importlib.import_module(name)
        module = ModuleType(name)
        module.__file__ = str(file)
        sys.modules[name] = module
        try:
            # From the source: cached bytecode misses an edit made within the same second.
            exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        return module

    def _put_on_path(self, folder: Path) -> None:
        # After the standard library, which torch needs intact, and before installed packages.
        if str(folder) not in sys.path:
            installed = (i for i, entry in enumerate(sys.path) if entry in _SITE_PACKAGES)
            sys.path.insert(next(installed, len(sys.path)), str(folder))
            self._path_entries.append(str(folder))

    def _own_modules(self) -> dict[str, ModuleType]:
        new = {name: sys.modules[name] for name in sys.modules.keys() - self._foreign}
        tops = {
            name
            for name in new
            if name.startswith("_modmap_")
            or ("." not in name and any(is_found_in(name, folder) for folder in self._folders))
        }
        return {name: module for name, module in new.items() if name.partition(".")[0] in tops}

    def _deactivate(self) -> None:
        held = _packages_in_callers_hands()
        own = self._own_modules()
        self._parked = {name: own[name] for name in own if name.partition(".")[0] not in held}
        for name in self._parked:
            del sys.modules[name]
        for gone in (each for each in self.decorated if each.module not in sys.modules):
            if DECORATED.entries.get((gone.kind, gone.name)) is gone:
                del DECORATED.entries[gone.kind, gone.name]
        sys.path[:] = [entry for entry in sys.path if entry not in self._path_entries]
        self._path_entries.clear()


def _packages_in_callers_hands() -> set[str]:
    """What the script or notebook imported itself. Evicted, its classes could not be pickled."""
    held = [*vars(sys.modules["__main__"]).values(), *MODULE_MAPS]
    held += [value for module_map in MODULE_MAPS for value in members(module_map).values()]
    names = [value.__name__ for value in held if inspect.ismodule(value)]
    names += [v.__module__ for v in held if inspect.isclass(v) or inspect.isfunction(v)]
    return {str(name).partition(".")[0] for name in names}


def _is_from(module: ModuleType | None, file: Path) -> bool:
    origin = getattr(module, "__file__", None)
    return origin is not None and Path(origin).resolve() == file.resolve()


def is_found_in(name: str, folder: Path) -> bool:
    """Whether importing the top-level `name` gives something in `folder`."""
    if name in sys.modules:
        known = getattr(sys.modules[name], "__dict__", {})
        places = [*known.get("__path__", [])] or [known.get("__file__")]
    else:
        spec = importlib.util.find_spec(name)
        places = [*(spec.submodule_search_locations or [spec.origin or ""])] if spec else []
    return any(isinstance(place, str) and Path(place).parent == folder for place in places)


@contextmanager
def _showing_traceback(name: str) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:  # A script may parse arguments as it is imported.
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [
            frame
            for frame in report.stack
            if frame.filename not in (__file__, importlib.__file__)
            and not frame.filename.startswith("<frozen")
        ]
        raise OptsError(f"importing {name} failed:\n{''.join(report.format()).rstrip()}") from error
