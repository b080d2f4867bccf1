"""Which code a start ran: the libraries' versions, and the git commit of the user's project."""

import importlib.metadata
import os
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

_LIBRARIES = ("numpy", "transformers", "peft", "datasets", "pandas", "PIL", "torchmetrics")


def versions() -> dict[str, str]:
    """Of modmap, and of the libraries that the run has loaded."""
    found = {}
    with suppress(importlib.metadata.PackageNotFoundError):
        found["modmap"] = importlib.metadata.version("module-map-trainer")
    loaded = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return found | {name: str(version) for name, version in loaded.items() if version}


def git_state(sources: Iterable[str]) -> dict[str, Any] | None:
    """Of the repository that holds the user's stage files, or else the working directory."""
    folders = [Path(name).parent for name in sources if os.path.isabs(name)]
    # Without optional locks, so as not to get in the way of the user's own git commands.
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    for folder in dict.fromkeys([*folders, Path()]):
        with suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(
                command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=5
            )
            lines = done.stdout.decode(errors="replace").splitlines()
            if lines and (commit := lines[0].removeprefix("# branch.oid ")).isalnum():
                return {"commit": commit, "has_changes": not lines[-1].startswith("#")}
    return None
