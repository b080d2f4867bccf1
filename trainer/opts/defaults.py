"""Lets opts that were saved before an option existed equal those that leave it at its default."""

from typing import Any

from trainer.opts.tree import DEFAULT, Node


def defaults_in(node: Node) -> Any:
    """The values that nobody gave, and the names of the components that they belong to."""
    if node.is_mapping:
        return {
            key: child.plain() if _is_default(child) else defaults_in(child)
            for key, child in node.children()
            if key == "name" or _is_default(child) or child.children()
        }
    return [defaults_in(child) for _, child in node.children()] or node.value


def with_new_defaults(saved: Any, defaults: Any, depth: int = 0) -> Any:
    """`saved`, with the keys that its sections and components have gained since."""
    if isinstance(saved, list) and isinstance(defaults, list):
        named = {repr(each.get("name")): each for each in defaults if isinstance(each, dict)}
        return [
            with_new_defaults(item, named.get(repr(item.get("name"))), depth + 1)
            if isinstance(item, dict) and "name" in item
            else item
            for item in saved
        ]
    are_mappings = isinstance(saved, dict) and isinstance(defaults, dict)
    if not are_mappings or saved.get("name") != defaults.get("name"):
        return saved
    own = {key: with_new_defaults(v, defaults.get(key), depth + 1) for key, v in saved.items()}
    is_one_value = depth > 1 and "name" not in saved
    return own if is_one_value else {**defaults, **own}


def _is_default(node: Node) -> bool:
    return all(leaf.source is DEFAULT for _, leaf in node.leaves())
