"""Reads one JSON or YAML file of opts or of a preset."""

import io
import json
import os
from collections import Counter
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from trainer.errors import OptsError

SUFFIXES = (".json", ".yaml", ".yml")
MAX_FILE_BYTES = 1 << 20


def display_name(file: Path) -> str:
    """The file as a message shows it: relative to the working directory if it lies below it."""
    return os.path.relpath(file) if file.is_relative_to(Path.cwd()) else str(file)


def read_mapping(file: Path) -> dict[Any, Any]:
    name, suffix = display_name(file), file.suffix.lower()
    if suffix not in SUFFIXES:
        raise OptsError(f"{name}: an opts file's name ends in {', '.join(SUFFIXES)}")
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise OptsError(f"{name}: an opts file is at most {MAX_FILE_BYTES >> 20} MiB")
        text = file.read_text(encoding="utf-8-sig")
        content = _parse_json(text, name) if suffix == ".json" else _parse_yaml(text, name)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise OptsError(f"{name}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise OptsError(f"{name}: {error.strerror}") from None
    except RecursionError:
        raise OptsError(f"{name}: nested too deeply") from None
    if not isinstance(content, dict):
        raise OptsError(f"{name}: the top level must be a mapping of keys to values")
    return content


def _parse_json(text: str, name: str) -> Any:
    def refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise OptsError(f"{name}: found duplicate key {key}")
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=refuse_repeats)
    except json.JSONDecodeError as error:
        before, after = text[: error.pos].rstrip(), text[error.pos :]
        cause = error.msg
        if after.startswith(("//", "/*", "#")):
            cause = "JSON has no comments (YAML does)"
        elif before.endswith(",") and after.startswith(("}", "]")):
            cause = "JSON allows no trailing comma"
            error.lineno = before.count("\n") + 1
        raise OptsError(f"{name}, line {error.lineno}: {cause}") from None


def _parse_yaml(text: str, name: str) -> Any:
    try:
        return OmegaConf.to_container(OmegaConf.load(io.StringIO(text)), resolve=False)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        if mark is None:
            raise OptsError(f"{name}: {error}") from None
        at_tab = text[mark.index : mark.index + 1] == "\t"
        cause = "YAML is indented with spaces, not tabs" if at_tab else error.problem
        raise OptsError(f"{name}, line {mark.line + 1}: {cause}") from None
    except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
        raise OptsError(f"{name}: {str(error).splitlines()[0]}") from None
