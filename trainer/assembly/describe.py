"""What `modmap show` and `modmap explain` say. Neither reads any data."""

import inspect
import json
import re
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from trainer.assembly.blueprint import Blueprint, Part
from trainer.assembly.catalogue import finder_with
from trainer.assembly.contracts import read_blueprint
from trainer.assembly.doors.trainers import config_type, is_assembled, promoted
from trainer.assembly.kinds import KINDS, METHOD_PARAMETERS, Kind
from trainer.assembly.lookup import Finder, Found, kinds_of
from trainer.assembly.maps import Entry, all_entries
from trainer.assembly.presets import read_preset
from trainer.assembly.resolve import find_trainer, resolve
from trainer.base import BaseTrainer
from trainer.errors import OptsError
from trainer.opts.component import ReferenceOption
from trainer.opts.load import OptsLike, load_config, load_opts
from trainer.opts.recipes import shipped_recipes
from trainer.opts.signature import Option, Signature, read_signature
from trainer.opts.tree import Node, Source, dotted
from trainer.opts.validate import default_node


@dataclass(frozen=True)
class Description:
    kind: str
    docstring: str
    #: The name, type and default of each option.
    options: list[tuple[str, str, str]]
    presets: dict[str, str]


@dataclass(frozen=True)
class Explanation:
    #: Each key, its value and where that came from.
    values: list[tuple[str, str, str]]
    #: Each method, and the module that it came from.
    methods: dict[str, str]


def describe(name: str, map_references: Sequence[str] = ()) -> list[Description]:
    """One for each kind that has the name; none if it is only a recipe's."""
    finder, source = finder_with(map_references), Source.command_line()
    named = [entry for entry in all_entries(finder.maps) if entry.name == name]
    if name in shipped_recipes() and not named:
        return []
    kinds = dict.fromkeys(entry.kind for entry in named)
    if not named or None in kinds:
        return [_describe(name, finder.find(name, source), finder)]
    return [_describe(name, finder.find(name, source, KINDS[str(k)]), finder) for k in kinds]


def _blueprint(found: Found, kind: Kind) -> Blueprint:
    if kind.name != "trainer":
        return read_blueprint(found, kind, BaseTrainer)
    signature = Signature({}) if is_assembled(found) else read_signature(config_type(found))
    return Blueprint({"": Part(found.value, signature)})


def _describe(name: str, found: Found, finder: Finder) -> Description:
    entry = found.entry
    if entry is None or found.reference.attribute is not None:
        entry = Entry(name, found.value, "")
    kinds = kinds_of(entry)
    if not kinds and not callable(found.value):
        raise OptsError(f"{name!r} defines no stage. To see a class or function in it, add :NAME")
    # Of anything else that can be called, every parameter is shown, as for a model's factory.
    blueprints = [_blueprint(found, k) for k in kinds or [KINDS["model"]]]
    options = [_row(option) for each in blueprints for option in each.options().values()]
    if any(blueprint.takes_rest for blueprint in blueprints):
        options.append(("...", "any other option", ""))
    short_name, presets = found.reference.short_name, finder.presets(found)
    if found.reference.preset is not None:
        finder.preset(found)
    return Description(
        kind=", ".join(kind.name for kind in kinds),
        docstring=inspect.cleandoc(found.value.__doc__ or ""),
        options=options,
        presets={key: _show(read_preset(short_name, key, presets).plain()) for key in presets},
    )


def explain(opts: OptsLike, overrides: Sequence[str] = ()) -> Explanation:
    tree = load_config(opts, overrides)
    found = find_trainer(tree)
    if found is not None and not is_assembled(found):
        promoted(tree, config_type(found))
        return Explanation(_values(tree), {"run": str(found.reference)})
    resolution = resolve(load_opts(opts, overrides))
    methods = dict.fromkeys(METHOD_PARAMETERS, resolution.base.__name__)
    for stage, slot in resolution.stages.items():
        for method in slot.blueprint.parts:
            origin = f"{stage} {slot.found.reference}"
            is_replacing = stage == "override" and method in methods
            methods[method] = f"{origin}, replacing {methods[method]}" if is_replacing else origin
    return Explanation(_values(resolution.tree), methods)


def _values(tree: Node) -> list[tuple[str, str, str]]:
    leaves = tree.leaves(keep_flat_lists=True)
    return [(dotted(path), _show(node.plain()), node.source.label) for path, node in leaves]


def _row(option: Option) -> tuple[str, str, str]:
    if isinstance(option.default, ReferenceOption):
        return option.name, KINDS[option.default.kind].with_article, _show(option.default.default)
    default = default_node(option)
    is_required = option.default is inspect.Parameter.empty or type(option.default) is object
    shown = _show(default.plain()) if default else repr(option.default)
    return option.name, _type_name(option.annotation), "required" if is_required else shown


def _type_name(annotation: Any) -> str:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        return _type_name(arguments[0])
    if origin is typing.Literal:
        return " | ".join(map(_show, arguments))
    if origin is not None and origin.__name__ in ("Union", "UnionType"):
        return " | ".join(map(_type_name, arguments))
    if origin is not None and arguments:
        return f"{origin.__name__}[{', '.join(map(_type_name, arguments))}]"
    name = getattr(annotation, "__name__", None) or re.sub(r"\w+\.", "", str(annotation))
    return {"NoneType": "null", "Ellipsis": "..."}.get(name, name)


def _show(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
