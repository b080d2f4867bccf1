"""Reads JSON text. Its errors are json's, with their lines."""

import json
import re

from trainer.opts.tree import Node, Source

_BRACE_OR_TEXT = re.compile(r'[{}]|("(?:[^"\\]|\\.)*+")(\s*+:)?')


def from_json(text: str, source: Source) -> Node:
    tree = Node.of(json.loads(text), source)
    _refuse_repeated_keys(text)
    return tree


def _refuse_repeated_keys(text: str) -> None:
    """From the text, since the parser's hook for mappings isn't told where they are."""
    open_mappings: list[set[str]] = []
    for token in _BRACE_OR_TEXT.finditer(text):
        if token[0] == "{":
            open_mappings.append(set())
        elif token[0] == "}":
            open_mappings.pop()
        elif token[2]:
            if (key := json.loads(token[1])) in open_mappings[-1]:
                raise json.JSONDecodeError(f"found duplicate key {key}", text, token.start())
            open_mappings[-1].add(key)
