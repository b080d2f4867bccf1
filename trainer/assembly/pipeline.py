"""The one pipeline that every component goes through: look up, preset, merge, validate, bind.

It runs in two halves, because `${a.b}` may refer to a preset's or a signature's value: every
component is expanded before the tree is interpolated, and bound after.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from trainer.assembly.blueprint import Blueprint
from trainer.assembly.contracts import read_blueprint
from trainer.assembly.kinds import KINDS, Kind
from trainer.assembly.lookup import Finder, Found
from trainer.errors import OptsError, suggest
from trainer.opts.component import Component, ReferenceOption
from trainer.opts.interpolate import interpolate
from trainer.opts.limits import MAX_COMPONENTS, MAX_DEPTH, LimitError
from trainer.opts.merge import merge_items
from trainer.opts.reference import long_form
from trainer.opts.settings import SECTIONS, STAGE_PATHS, section_keys
from trainer.opts.signature import REQUIRED, Option
from trainer.opts.tree import DEFAULT, KeyPath, Node, where
from trainer.opts.validate import fill_defaults, validate


@dataclass
class Slot:
    """A place in the opts that names a component, with what was found for it."""

    path: KeyPath
    name: Node
    found: Found
    blueprint: Blueprint
    options: dict[str, Option]
    given: dict[str, Node] = field(default_factory=dict)
    nested: dict[str, "Slot | None"] = field(default_factory=dict)
    #: Each part's keyword arguments, once bound.
    keywords: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def place(self) -> str:
        return f"{where(self.path, self.name.source)}: {self.found.reference.short_name!r}"

    def component(self) -> Component:
        target = self.blueprint.parts[""].target
        return Component(self.found.reference, target, self.keywords.get("", {}))


class Pipeline:
    """Works on one opts tree in place, and gathers its problems rather than stop at the first."""

    def __init__(self, root: Node, finder: Finder | None = None) -> None:
        self.root = root
        self.finder = finder or Finder()
        self.problems: list[str] = []
        self.found: list[Found] = []
        self._components = 0

    @contextmanager
    def gathering(self, place: str = "") -> Iterator[None]:
        try:
            yield
        except LimitError:
            raise
        except OptsError as error:
            self.problems += [f"{place}{problem}" for problem in error.problems]

    def raise_problems(self) -> None:
        if self.problems:
            raise OptsError(*dict.fromkeys(self.problems))

    def expand(
        self, kind: Kind, node: Node, path: KeyPath, base: type, default: str | None = None
    ) -> Slot | None:
        """Spell out the component at `node`. None if there is none, or if it has a problem."""
        name = found = slot = None
        with self.gathering():
            name = self._name(kind, node, path, default)
        if name is None:
            return None
        self._count_component(name, path)
        place = f"{where(path, name.source)}: "
        with self.gathering(place):
            found = self.finder.find(name.value, name.source, kind)
        if found is None:
            return None
        self.found.append(found)
        name.value = str(found.reference)
        with self.gathering(f"{place}{found.reference.short_name!r}: "):
            blueprint = read_blueprint(found, kind, base)
            slot = Slot(path, name, found, blueprint, blueprint.options())
        if slot is not None:
            with self.gathering(place):
                self._apply_preset(slot, node)
                self._fill_options(slot, node, base)
                return slot
        return None

    def bind(self, slot: Slot) -> None:
        """Validate the options of an expanded slot, and share them out among its parts."""
        options, problems_before = slot.options, len(self.problems)
        values = {name: option.default for name, option in options.items()}
        rest = {}
        for name, inner in slot.nested.items():
            if inner is not None:
                self.bind(inner)
            values[name] = inner and inner.component()
        for name, node in slot.given.items():
            with self.gathering():
                if name not in options:
                    rest[name] = node.plain()
                elif name not in slot.nested:
                    values[name] = validate(options[name], node, (*slot.path, name))
        if len(self.problems) > problems_before or any(v is REQUIRED for v in values.values()):
            return
        with self.gathering(f"{slot.place}: "):
            if slot.blueprint.check is not None:
                slot.blueprint.check(values)
            for name, part in slot.blueprint.parts.items():
                try:
                    slot.keywords[name] = part.signature.keywords(values, rest)
                except ValueError as error:  # From a config class's own checks.
                    raise OptsError(str(error)) from None

    def _count_component(self, name: Node, path: KeyPath) -> None:
        """A preset or a default may name further components, and so on without end."""
        self._components += 1
        place = f"{where(path[:4], name.source)}: {name.value!r}"
        if len(path) >= MAX_DEPTH:
            raise LimitError(f"{place} leads to itself, or to components nested {MAX_DEPTH} deep")
        if self._components > MAX_COMPONENTS:
            raise LimitError(f"{place}: opts name at most {MAX_COMPONENTS} components")

    def _name(self, kind: Kind, node: Node, path: KeyPath, default: str | None) -> Node | None:
        if not node.is_mapping:
            interpolate(self.root, node, path)
        if node.is_none:
            node.value = None
            return None
        if not (node.is_mapping or isinstance(node.value, str)):
            problem = f'should be a name, or {{"name": ..., options}}; got {node.plain()!r}'
            raise OptsError(f"{where(path, node.source)}: {problem}")
        node.value = long_form(replace(node)).value
        if "name" not in node.value and default is not None:
            node.value["name"] = Node(default, DEFAULT)
        name = node.value.get("name")
        if name is None:
            keys = ", ".join(node.value)
            problem = f'has options ({keys}) but no "name" of {kind.with_article} to take them'
            raise OptsError(f"{where(path, node.source)}: {problem}")
        if name.is_none and len(node.value) > 1:
            raise OptsError(f"{where((*path, 'name'), name.source)}: is empty, yet has options")
        interpolate(self.root, name, (*path, "name"))
        if name.is_none:
            node.value = None
            return None
        if not isinstance(name.value, str):
            raise OptsError(f"{where((*path, 'name'), name.source)}: should be text")
        return name

    def _apply_preset(self, slot: Slot, node: Node) -> None:
        if slot.found.reference.preset is not None:
            preset = self.finder.preset(slot.found)
            for key, item in node.children():
                if item.predates_preset and key in preset.value:
                    del node.value[key]
            node.value = merge_items(preset, node, slot.path).value

    def _fill_options(self, slot: Slot, node: Node, base: type) -> None:
        options, given = slot.options, slot.given
        given.update((key, item) for key, item in node.children() if key != "name")
        if "args" in given and given["args"].is_mapping:
            given.update(given.pop("args").value)
        for name in [name for name in given if name not in options]:
            if not slot.blueprint.takes_rest:
                self.problems.append(self._unknown_option(slot, name, given.pop(name)))
        references = {
            name: option.default
            for name, option in options.items()
            if isinstance(option.default, ReferenceOption)
        }
        for name, wanted in references.items():
            given.setdefault(name, Node(wanted.default, DEFAULT))
        fill_defaults(options, given)
        reserved = {name: given[name] for name in ("name", "args") if name in given}
        node.value = {"name": slot.name} | {k: v for k, v in given.items() if k not in reserved}
        if reserved:
            node.value["args"] = Node(reserved, node.source)
        self.problems += [
            f"{slot.place} needs the option {name!r}"
            for name, option in options.items()
            if option.default is REQUIRED and name not in given
        ]
        for name, wanted in references.items():
            if given[name].is_none:
                given[name].value = wanted.default
            path = (*slot.path, name)
            slot.nested[name] = self.expand(
                KINDS[wanted.kind], given[name], path, base, wanted.default
            )

    def _unknown_option(self, slot: Slot, name: str, node: Node) -> str:
        hint = suggest(name, slot.options, "Options")
        section = str(slot.path[0])
        if STAGE_PATHS.get(section) == slot.path and section in SECTIONS:
            # `output.foldr` lands here, since a short name takes whatever its section doesn't.
            keys = suggest(name, section_keys(section), f"Keys of {section}")
            hint = f"{hint} {keys}" if keys.startswith("Did") else hint
        component = slot.found.reference.short_name
        return f"{where((*slot.path, name), node.source)}: {component!r} has no such option. {hint}"
