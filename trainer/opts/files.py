"""Reads one JSON or YAML file of opts or of a preset."""

import io
import json
import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

from trainer.errors import OptsError
from trainer.opts.tree import Node, Source

SUFFIXES = (".json", ".yaml", ".yml")
MAX_FILE_BYTES = 1 << 20

#: What YAML 1.1 reads as a number that nobody means: 010 as 8, 1:30 as 90, 2024_01 as 202401.
_ONLY_LOOKS_NUMERIC = re.compile(r"^[-+]?0[0-9_]+$|:|^[0-9_]*_(?![0-9]{3}(?![0-9]))")


def display_name(file: Path) -> str:
    """The file as a message shows it: relative to the working directory if it lies below it."""
    return os.path.relpath(file) if file.is_relative_to(Path.cwd()) else str(file)


def read_tree(file: Path, source: Source) -> Node:
    name, suffix = display_name(file), file.suffix.lower()
    if suffix not in SUFFIXES:
        raise OptsError(f"{name}: an opts file's name ends in {', '.join(SUFFIXES)}")
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise OptsError(f"{name}: an opts file is at most {MAX_FILE_BYTES >> 20} MiB")
        text = file.read_text(encoding="utf-8-sig")
        if all(line.lstrip()[:1] in ("", "#") for line in text.splitlines()):
            raise OptsError(f"{name}: the file is empty; write {{}} if it is meant to set nothing")
        is_json = suffix == ".json"
        tree = Node.of(_parse_json(text, name), source) if is_json else _yaml(text, name, source)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise OptsError(f"{name}, line {line}: not UTF-8 text. Save the file as UTF-8.") from None
    except OSError as error:
        raise OptsError(f"{name}: {error.strerror}") from None
    except RecursionError:
        raise OptsError(f"{name}: nested too deeply") from None
    except OptsError:
        raise
    except ValueError as error:  # A number that Python won't read.
        raise OptsError(f"{name}: {error}") from None
    if not tree.is_mapping:
        raise OptsError(f"{name}: the top level must be a mapping of keys to values")
    return tree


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
        raise _syntax_error(name, text, error.lineno, cause) from None


def _syntax_error(name: str, text: str, line: int, cause: str | None) -> OptsError:
    content = "".join(text.split("\n")[line - 1 : line]).strip()[:80]
    return OptsError(f"{name}, line {line}: {cause}" + (f"\n  {content}" if content else ""))


def _yaml(text: str, name: str, source: Source) -> Node:
    # Imported here, since `modmap list` needs this module and neither of them.
    import yaml
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        content = OmegaConf.to_container(OmegaConf.load(io.StringIO(text)), resolve=False)
        spelling = yaml.load(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        if mark is None:
            raise OptsError(f"{name}: {error}") from None
        cause = error.problem
        if text[mark.index : mark.index + 1] == "\t":
            cause = "YAML is indented with spaces, not tabs"
        elif "\xa0" in text:
            line = text.count("\n", 0, text.index("\xa0")) + 1
            cause = f"{cause}; line {line} has a no-break space, which to YAML is no space"
        raise _syntax_error(name, text, mark.line + 1, cause) from None
    except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
        raise OptsError(f"{name}: {str(error).splitlines()[0]}") from None
    tree = Node.of(None if isinstance(spelling, str) and spelling else content, source)
    _keep_spelling(tree, spelling)
    return tree


def _keep_spelling(node: Node, spelling: Any) -> None:
    """So that `no` or `1.10`, given for an option that wants text, stays that text."""
    if isinstance(spelling, str) and isinstance(node.value, int | float):
        node.text = spelling
        if _ONLY_LOOKS_NUMERIC.search(spelling):
            node.value = spelling
    elif isinstance(spelling, dict | list):
        parts = spelling if isinstance(spelling, dict) else dict(enumerate(spelling))
        for key, child in node.children():
            _keep_spelling(child, parts.get(key))
