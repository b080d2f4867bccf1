"""A JSON Schema of the opts, with the options of each registered component, for editors.

Nothing in it is required, since a file may inherit any key.
"""

import inspect
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pydantic import ConfigDict, PydanticUserError, TypeAdapter

from trainer.assembly.catalogue import finder_with
from trainer.assembly.contracts import read_blueprint
from trainer.assembly.kinds import KINDS, Kind
from trainer.assembly.lookup import Finder, kinds_of
from trainer.assembly.maps import all_entries
from trainer.base import BaseTrainer
from trainer.errors import OptsError
from trainer.opts.component import ReferenceOption
from trainer.opts.recipes import shipped_recipes
from trainer.opts.settings import LIST_PATHS, SECTIONS, STAGE_PATHS, TRAINER_KEY, Settings
from trainer.opts.signature import Option, read_signature
from trainer.opts.tree import Source
from trainer.opts.validate import default_node

Schema = dict[str, Any]

_TEXT = {"type": "string"}
_INTERPOLATED = {"type": "string", "pattern": r"\$\{"}


def opts_schema(map_references: Sequence[str] = ()) -> Schema:
    """With the components of the registered maps, and of those named."""
    finder, definitions = finder_with(map_references), dict[str, Schema]()
    for kind in KINDS.values():
        if kind.name != "trainer":
            definitions[kind.name] = _any_component(kind, finder, definitions)
    keys = _properties(read_signature(Settings).options, "opts", definitions, skipped=SECTIONS)
    for name, record in SECTIONS.items():
        section = _closed(_properties(read_signature(record).options, name, definitions))
        keys[name] = {**section, "type": ["object", "null"]}
    named = {path: _reference(kind) for kind, path in STAGE_PATHS.items()}
    named |= {path: _one_or_more(_reference(kind)) for kind, path in LIST_PATHS.items()}  # type: ignore[misc]
    for (*within, key), schema in named.items():
        (keys[within[0]]["properties"] if within else keys)[key] = schema
    keys["extends"] = _one_or_more(_suggesting(list(shipped_recipes())))
    keys |= dict.fromkeys(("module_maps", "import_paths"), _one_or_more(_TEXT))
    keys |= dict.fromkeys((TRAINER_KEY, "$schema"), _TEXT)
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "modmap opts"}
    return {**heading, **_closed(keys), "definitions": definitions}


def _any_component(kind: Kind, finder: Finder, definitions: dict[str, Schema]) -> Schema:
    names, cases = [], []
    for name in _names(kind, finder):
        try:
            found = finder.find(name, Source.command_line(), kind)
        except OptsError as refusal:  # Its extra isn't installed, so only its name is known.
            names.append({"enum": [name], "description": str(refusal)})
            continue
        blueprint, label = read_blueprint(found, kind, BaseTrainer), f"{kind.name}.{name}"
        spellings = [name, *(f"{name}/{preset}" for preset in finder.presets(found))]
        summary = "" if isinstance(found.value, dict) else found.value.__doc__ or ""
        names.append({"enum": spellings, "description": inspect.cleandoc(summary)})
        options = {"name": {}, "args": {}, **_properties(blueprint.options(), label, definitions)}
        is_it = {"name": {"type": "string", "pattern": f"^{re.escape(name)}(/|$)"}}
        own = {**_closed(options), "additionalProperties": blueprint.takes_rest}
        cases.append({"if": {"properties": is_it, "required": ["name"]}, "then": own})
    name_schema = {"anyOf": [*names, {"type": ["string", "null"]}]}
    with_options = {"type": "object", "properties": {"name": name_schema}, "allOf": cases or [{}]}
    return {"if": {"type": "object"}, "then": with_options, "else": name_schema}


def _names(kind: Kind, finder: Finder) -> Iterator[str]:
    """Each once: an entry that is shadowed can't be named."""
    entries = all_entries(finder.maps)
    yield from dict.fromkeys(entry.name for entry in entries if kind in kinds_of(entry))


def _properties(
    options: dict[str, Option], owner: str, definitions: dict[str, Schema], skipped: Any = ()
) -> dict[str, Schema]:
    wanted = (option for option in options.values() if option.name not in skipped)
    return {each.name: _option(each, f"{owner}.{each.name}", definitions) for each in wanted}


def _option(option: Option, label: str, definitions: dict[str, Schema]) -> Schema:
    if isinstance(option.default, ReferenceOption):
        return _reference(option.default.kind)
    label = re.sub(r"[^\w.]", "_", label)
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(
            list[option.annotation],  # type: ignore[name-defined]
            config=ConfigDict(arbitrary_types_allowed=True),
        )
        whole = adapter.json_schema(ref_template=f"#/definitions/{label}.{{model}}")
    except (PydanticUserError, TypeError):  # A type that JSON has no word for, such as a tensor.
        whole = {"items": {}}
    definitions.update({f"{label}.{name}": each for name, each in whole.get("$defs", {}).items()})
    forms, default = [whole["items"], _INTERPOLATED], default_node(option)
    if default is None:
        return {"anyOf": forms}
    return {"anyOf": [*forms, {"const": default.plain()}], "default": default.plain()}


def _closed(properties: dict[str, Any]) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _reference(kind: str) -> Schema:
    return {"$ref": f"#/definitions/{kind}"}


def _suggesting(names: list[str]) -> Schema:
    return {"anyOf": [{"enum": names}, {"type": ["string", "null"]}]}


def _one_or_more(schema: Schema) -> Schema:
    return {"if": {"type": "array"}, "then": {"items": schema}, "else": schema}
