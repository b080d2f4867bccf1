"""The one syntax by which opts name any component."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from trainer.opts.tree import Node, Source

#: Up to the last `.py`, since a folder's name may end so too.
_FILE = re.compile(r"(.+\.py)(?::([^/]*))?(?:/(.*))?", re.IGNORECASE | re.DOTALL)
_NAME = re.compile(r"([^:/]*)(?::([^/]*))?(?:/(.*))?", re.DOTALL)


@dataclass(frozen=True)
class Reference:
    """`target[:attribute][/preset]`; the target is a name, an import path or an absolute file."""

    target: str
    attribute: str | None = None
    preset: str | None = None
    is_file: bool = False

    @classmethod
    def parse(cls, text: str, source: Source) -> "Reference":
        text = text.strip()
        if match := _FILE.fullmatch(text):
            return cls(str(source.locate(match[1])), match[2], match[3], is_file=True)
        match = _NAME.fullmatch(text)
        assert match, "the pattern matches any text"
        return cls(match[1], match[2], match[3])

    def __str__(self) -> str:
        attribute = "" if self.attribute is None else f":{self.attribute}"
        preset = "" if self.preset is None else f"/{self.preset}"
        return self.target + attribute + preset

    @property
    def without_preset(self) -> "Reference":
        return replace(self, preset=None)

    @property
    def short_name(self) -> str:
        """The last part of the name: `Net` for `models/my_net.py:Net/wide`."""
        name = self.attribute or (Path(self.target).stem if self.is_file else self.target)
        return name.rpartition(".")[2]


def long_form(node: Node) -> Node:
    """A reference as `{"name": ..., options}`, with only the reserved names left under `args`."""
    if not node.is_mapping:
        return Node({"name": node}, node.source)
    items = dict(node.value)
    args = items.get("args")
    if args is not None and args.is_mapping:
        del items["args"]
        reserved = {key: item for key, item in args.value.items() if key in ("name", "args")}
        items.update((key, item) for key, item in args.value.items() if key not in reserved)
        if reserved:
            items["args"] = Node(reserved, args.source)
    return Node(items, node.source)
