"""Lays one layer of opts over another: mappings merge, lists replace, options follow their name."""

from dataclasses import replace

from trainer.opts.reference import Reference, long_form
from trainer.opts.settings import REFERENCE_PATHS
from trainer.opts.tree import KeyPath, Node


def merge(lower: Node, upper: Node, path: KeyPath = ()) -> Node:
    """The two layers at `path` as one, the upper taking precedence."""
    if holds_references(path) and (lower.is_mapping or upper.is_mapping):
        if not (_could_be_reference(lower) and _could_be_reference(upper)):
            return upper
        return _merge_references(lower, upper, path)
    if lower.is_mapping and upper.is_mapping:
        return merge_items(lower, upper, path)
    return upper


def merge_items(lower: Node, upper: Node, path: KeyPath) -> Node:
    """Merge two mappings key by key."""
    items = dict(lower.value)
    for key, item in upper.value.items():
        items[key] = merge(items[key], item, (*path, key)) if key in items else item
    return Node(items, upper.source)


def holds_references(path: KeyPath) -> bool:
    """Whether a `name` at `path` is a component's. Options can be components too, as a loss is."""
    is_name_an_option = path[-1:] == ("args",) or path[-2:-1] == ("splits",)
    return not is_name_an_option and any(path[: len(slot)] == slot for slot in REFERENCE_PATHS)


def _could_be_reference(node: Node) -> bool:
    return node.is_mapping or (isinstance(node.value, str) and not node.is_none)


def _merge_references(lower: Node, upper: Node, path: KeyPath) -> Node:
    is_bare_text = not upper.is_mapping
    lower, named = long_form(lower), long_form(upper)
    if path in REFERENCE_PATHS and "name" in named.value and named.value["name"].is_none:
        return upper
    old, new = _named(lower), _named(named)
    if old is None and is_bare_text and path not in REFERENCE_PATHS:
        return upper  # An ordinary option, changed from a mapping to text.
    if old is not None and new is not None:
        if old.without_preset != new.without_preset:
            return upper
        if old.preset != new.preset:
            items = {key: replace(item, predates_preset=True) for key, item in lower.children()}
            lower = Node(items, lower.source)
    return merge_items(lower, named, path)


def _named(node: Node) -> Reference | None:
    name = node.value.get("name")
    if name is None or not isinstance(name.value, str):
        return None
    return Reference.parse(name.value, name.source)
