"""Sends one component through the pipeline, outside any opts file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trainer.assembly.importing import ImportScope
from trainer.assembly.kinds import KINDS
from trainer.assembly.lookup import Finder
from trainer.assembly.pipeline import Pipeline, Slot
from trainer.errors import OptsError
from trainer.opts.reference import Reference
from trainer.opts.tree import Node, Source


def bound(
    kind: str, name: str, options: Mapping[str, Any] = {}, own_map: Mapping[str, Any] = {}
) -> Slot:
    """The component `name`, with its preset applied and `options` validated."""
    node = Node.of({"name": name, "args": dict(options)}, Source("given", Path.cwd()))
    pipeline = Pipeline(Node({kind: node}, node.source), _finder())
    pipeline.finder.maps.append(own_map)
    slot = pipeline.expand(KINDS[kind], node, (kind,), object)
    if slot is not None:
        pipeline.bind(slot)
    pipeline.raise_problems()
    if slot is None:
        raise OptsError(f"{name!r} names no {kind}")
    return slot


def preset_options(kind: str, name: str) -> dict[str, Any]:
    """The options that "name/preset" stands for. With no preset, none."""
    source = Source("given", Path.cwd())
    if Reference.parse(name, source).preset is None:
        return {}
    finder = _finder()
    options: dict[str, Any] = finder.preset(finder.find(name, source, KINDS[kind])).plain()
    return options


def _finder() -> Finder:
    """In the scope of the experiment that may be running, whose imports must stay in place."""
    return Finder(ImportScope.active())
