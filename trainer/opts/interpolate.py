"""Resolves `${a.b}`. The grammar and the resolvers, such as `oc.env`, are OmegaConf's.

Keys are looked up here, where each copy is counted before it is made: OmegaConf has no limit,
and thirty lines that each repeat the one before would fill the memory.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import InterpolationKeyError, OmegaConfBaseException
from omegaconf.grammar_parser import parse
from omegaconf.grammar_visitor import GrammarVisitor

from trainer.errors import OptsError
from trainer.opts.limits import (
    MAX_DEPTH,
    MAX_INTERPOLATED_CHARACTERS,
    MAX_INTERPOLATIONS,
    MAX_INTERPOLATIONS_IN_A_VALUE,
    LimitError,
    Tally,
)
from trainer.opts.settings import STAGE_PATHS
from trainer.opts.tree import DEFAULT, KeyPath, Node, Source, dotted, where

_RUN_FOLDER = ("output", "folder")
_OPENING = re.compile(r"(?<!\\)(\\*)\$\{")
_POSITION = re.compile(r"-?[0-9]{1,9}")
#: The resolvers whose first argument is a key of the opts.
_GIVEN_A_KEY = ("oc.select", "oc.dict.keys", "oc.dict.values", "oc.deprecated")
_TOO_DEEP = f"interpolations lead through one another at most {MAX_DEPTH} deep"


def interpolate(root: Node, node: Node, path: KeyPath) -> None:
    """Resolve, in place, every interpolation in `node`, which lies at `path` in `root`."""
    unsettled = [(at, leaf) for at, leaf in node.leaves(path) if _is_unsettled(leaf)]
    if not unsettled:
        return
    expansion, settled, problems = _Expansion(root), [], list[str]()
    for at, leaf in unsettled:
        try:
            settled.append((leaf, expansion.settled(leaf, at)))
        except RecursionError:
            raise LimitError(f"{where(at, leaf.source)}: {_TOO_DEEP}") from None
        except LimitError:
            raise
        except OptsError as error:
            problems += error.problems
    for leaf, value in settled:
        copy = _copied_to(leaf.source, value)
        leaf.value, leaf.source, leaf.text = copy.value, copy.source, copy.text
        leaf.is_literal = True
    if problems:
        raise OptsError(*dict.fromkeys(problems))


def escape(value: Any) -> Any:
    """Plain data, written so that reading it as opts interpolates nothing."""
    if isinstance(value, dict):
        return {key: escape(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escape(item) for item in value]
    return _OPENING.sub(r"\1\1\\${", value) if isinstance(value, str) else value


class _Expansion:
    """Works out each interpolation of a tree at most once, and leaves the tree as it is."""

    def __init__(self, root: Node) -> None:
        _refuse_too_much_to_parse(root)
        self._root, self._tally = root, Tally()
        root.measure(self._tally)
        self._outcomes: dict[int, Node | OptsError] = {}
        #: The interpolations that wait on the one in hand.
        self._chain: list[KeyPath] = []

    def settled(self, node: Node, path: KeyPath) -> Node:
        """`node` with nothing left to resolve. It may share its parts with other nodes."""
        if isinstance(node.value, dict | list):
            return _mapped(node, lambda key, child: self.settled(child, (*path, key)), node.source)
        if _is_unsettled(node):
            if id(node) not in self._outcomes:
                self._outcomes[id(node)] = self._outcome(node, path)
            if isinstance(outcome := self._outcomes[id(node)], OptsError):
                raise outcome
            node = outcome
        if path == _RUN_FOLDER:
            return replace(node, source=Source(node.source.label, Path.cwd()))
        return node

    def _outcome(self, leaf: Node, path: KeyPath) -> Node | OptsError:
        place = where(path, leaf.source)
        if leaf.value == "???":
            return OptsError(f"{place}: is marked ??? and needs a value")
        if path in self._chain:
            cycle = " -> ".join(map(dotted, [*self._chain[self._chain.index(path) :], path]))
            raise LimitError(f"{place}: the interpolations need each other: {cycle}")
        if len(self._chain) == MAX_DEPTH:
            raise LimitError(f"{place}: {_TOO_DEEP}")
        self._chain.append(path)
        try:
            return self._evaluated(leaf, path)
        except OmegaConfBaseException as error:
            reason = str(error).partition("\n")[0]
            return OptsError(f"{place}: {leaf.value[:200]}: {reason}")
        except LimitError:
            raise
        except OptsError as error:
            return error
        finally:
            self._chain.pop()

    def _evaluated(self, leaf: Node, path: KeyPath) -> Node:
        named: dict[str, Node] = {}
        written = leaf.value

        def look_up(key: Any, _memo: Any) -> Any:
            spelling = f"${{{key.raw}}}"
            at, target = self._find(key, path)
            if at in STAGE_PATHS.values() and written != spelling and target.is_mapping:
                # Within other text, a stage stands for its name, not for its mapping of options.
                if "name" not in target.value:
                    raise InterpolationKeyError(f"{key.raw} has no name")
                at, target = (*at, "name"), target.value["name"]
            named[spelling] = target = self.settled(target, at)
            target.measure(self._tally, path, leaf.source)
            return target.plain()

        def call(name: str, args: tuple[Any, ...], args_str: tuple[str, ...]) -> Any:
            if name not in _GIVEN_A_KEY or not args:
                return _call_resolver(name, args, {})
            try:
                found = {"found": visitor.visit(parse(f"${{{args[0]}}}"))}
            except InterpolationKeyError:
                if name != "oc.select":
                    raise
                found = {}
            return _call_resolver(name, ("found", *args[1:]), found)

        visitor = GrammarVisitor(look_up, call, None)
        value = visitor.visit(parse(leaf.value))
        if written in named:
            return named[written]
        # A path that begins with another value is relative to wherever that value is relative to.
        first = next((named[each] for each in named if written.startswith(each)), leaf)
        source = _placed(leaf.source, first)
        return _copied_to(source, Node.of(value, source, path))

    def _find(self, key: Any, path: KeyPath) -> tuple[KeyPath, Node]:
        """What `key` names when it is written at `path`: `.a` is a sibling, `..a` a parent's."""
        start = path[: -key.relative_dots] if key.relative_dots else ()
        at: KeyPath = ()
        node: Node | None = self._root if key.relative_dots <= len(path) else None
        for part in (*start, *key.parts):
            if node is None:
                break
            node = self.settled(node, at) if _is_unsettled(node) else node
            if isinstance(node.value, list) and _POSITION.fullmatch(str(part)):
                part = int(part) + len(node.value) * (int(part) < 0)
            at, node = (*at, part), node.find((part,))
        if node is None:
            raise InterpolationKeyError(f"key {key.raw!r} not found")
        return at, self.settled(node, at) if _is_unsettled(node) else node


def _is_unsettled(node: Node) -> bool:
    if not isinstance(node.value, str) or node.source is DEFAULT or node.is_literal:
        return False
    return "${" in node.value or node.value == "???"


def _refuse_too_much_to_parse(root: Node) -> None:
    count = length = 0
    for path, leaf in root.leaves():
        own = leaf.value.count("${") if _is_unsettled(leaf) else 0
        count, length = count + own, length + (len(leaf.value) if own else 0)
        is_too_many = own > MAX_INTERPOLATIONS_IN_A_VALUE or count > MAX_INTERPOLATIONS
        if is_too_many or length > MAX_INTERPOLATED_CHARACTERS:
            raise LimitError(
                f"{where(path, leaf.source)}: opts have at most {MAX_INTERPOLATIONS:,} "
                f"interpolations, {MAX_INTERPOLATIONS_IN_A_VALUE} in one value, and the values "
                f"that hold them at most {MAX_INTERPOLATED_CHARACTERS:,} characters"
            )


def _call_resolver(name: str, arguments: tuple[Any, ...], found: dict[str, Any]) -> Any:
    call = f"${{{name}:{','.join(f'${{given.{i}}}' for i in range(len(arguments)))}}}"
    config = OmegaConf.create({"value": call, **escape({"given": list(arguments), **found})})
    value = config["value"]
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def _copied_to(source: Source, node: Node) -> Node:
    """A copy whose messages name `source`, and whose paths still start where they did."""
    if isinstance(node.value, dict | list):
        return _mapped(node, lambda _, child: _copied_to(source, child), _placed(source, node))
    text = node.text or (str(node.value) if isinstance(node.value, int | float) else None)
    return Node(node.value, _placed(source, node), text, is_literal=True)


def _mapped(container: Node, change: Callable[[Any, Node], Node], source: Source) -> Node:
    items = {key: change(key, child) for key, child in container.children()}
    return Node(items if container.is_mapping else list(items.values()), source)


def _placed(source: Source, origin: Node) -> Source:
    return source if origin.source is DEFAULT else replace(source, folder=origin.source.folder)
