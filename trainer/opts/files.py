"""Reads one JSON or YAML file of opts or of a preset. What is wrong is named by file and line."""

import json
import os
from pathlib import Path

import yaml
from yaml.reader import ReaderError

from trainer.errors import DataError, OptsError
from trainer.opts.from_json import from_json
from trainer.opts.from_yaml import from_yaml
from trainer.opts.limits import MAX_FILE_BYTES, TOO_DEEP
from trainer.opts.text import json_mistake, read_text
from trainer.opts.tree import Node, Source

_READERS = {".json": from_json, ".yaml": from_yaml, ".yml": from_yaml}
SUFFIXES = tuple(_READERS)


def display_name(file: Path) -> str:
    """The file as a message shows it: relative to the working directory if it lies below it."""
    return os.path.relpath(file) if file.is_relative_to(Path.cwd()) else str(file)


def read_tree(file: Path, source: Source) -> Node:
    name = display_name(file)
    text = _read_text(file, name)
    try:
        tree = _READERS[file.suffix.lower()](text, source) if text.strip() else Node(None, source)
    except json.JSONDecodeError as error:
        raise _at_line(name, text, *json_mistake(error)) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise _at_line(name, text, line, _yaml_cause(error, text, line)) from None
    except ReaderError as error:
        cause = f"YAML allows no character U+{error.character:04X}"
        raise _at_line(name, text, _first_line_with(chr(error.character), text), cause) from None
    except RecursionError:
        raise OptsError(f"{name}: {TOO_DEEP}") from None
    except OptsError:
        raise
    except ValueError as error:  # A number that Python won't read.
        raise OptsError(f"{name}: {error}") from None
    if tree.is_none:
        raise OptsError(f"{name}: the file is empty; write {{}} if it is meant to set nothing")
    if not tree.is_mapping:
        raise OptsError(f"{name}: the top level must be a mapping of keys to values")
    return tree


def _read_text(file: Path, name: str) -> str:
    if os.path.isdir(file):
        raise OptsError(f"{name} is a folder, not an opts file")
    if not os.path.isfile(file):  # Reading it might never end.
        raise OptsError(f"{name} is a pipe, a device or a broken link, not an opts file")
    if file.suffix.lower() not in SUFFIXES:
        raise OptsError(f"{name}: an opts file's name ends in {', '.join(SUFFIXES)}")
    if file.stat().st_size > MAX_FILE_BYTES:
        raise OptsError(f"{name}: an opts file is at most {MAX_FILE_BYTES >> 20} MiB")
    try:
        return read_text(file, name=name)
    except DataError as error:
        raise OptsError(str(error)) from None


def _yaml_cause(error: yaml.MarkedYAMLError, text: str, line: int) -> str:
    cause = str(error.problem)
    if error.context_mark and error.context_mark.line + 1 != line:
        cause += f" ({error.context}, from line {error.context_mark.line + 1})"
    if "\xa0" in text:
        line = _first_line_with("\xa0", text)
        cause += f"; line {line} has a no-break space, which to YAML is no space"
    return cause


def _first_line_with(character: str, text: str) -> int:
    return text.count("\n", 0, text.find(character)) + 1


def _at_line(name: str, text: str, line: int, cause: str) -> OptsError:
    content = "".join(text.split("\n")[line - 1 : line]).strip()[:80]
    return OptsError(f"{name}, line {line}: {cause}" + (f"\n  {content}" if content else ""))
