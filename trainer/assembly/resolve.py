"""Resolves a whole opts tree: its sections, its stages, and the rules between them."""

import inspect
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainer.assembly.contracts import has_own
from trainer.assembly.kinds import KINDS
from trainer.assembly.lookup import Finder, Found
from trainer.assembly.pipeline import Pipeline, Slot
from trainer.assembly.rules import broken_rules, unwatchable_metrics
from trainer.base import BaseTrainer
from trainer.errors import OptsError, suggest
from trainer.opts.interpolate import interpolate
from trainer.opts.limits import Tally
from trainer.opts.settings import (
    LIST_PATHS,
    SECTIONS,
    STAGE_PATHS,
    TRAINER_KEY,
    Settings,
    section_keys,
)
from trainer.opts.signature import Option, read_signature
from trainer.opts.tree import DEFAULT, KeyPath, Node, Source, where
from trainer.opts.validate import fill_defaults, validate

_DEFAULT_OUTPUT = "report"
_SECTION_OPTIONS = {name: read_signature(record).options for name, record in SECTIONS.items()}
_TOP_OPTIONS = {
    "module_maps": Option("module_maps", list[str], []),
    "import_paths": Option("import_paths", list[Path], []),
    TRAINER_KEY: Option(TRAINER_KEY, str, "base"),
    **read_signature(Settings).options,
    "algorithms": Option("algorithms", list[Any], []),
    "callbacks": Option("callbacks", list[Any], []),
}


@dataclass
class Resolution:
    """Opts that passed every check, and the components that they name."""

    tree: Node
    base: type
    settings: Settings
    stages: dict[str, Slot]
    lists: dict[str, list[Slot]]
    finder: Finder
    found: list[Found] = field(repr=False)


def resolve(tree: Node, base: type = BaseTrainer, must_train: bool = True) -> Resolution:
    """Rewrite `tree` into the fully resolved opts, or raise every problem that it has."""
    pipeline = Pipeline(tree)
    _fill_sections(pipeline)
    _load_maps(pipeline)
    base = _class_to_assemble_on(pipeline, base)
    stages = _expand_stages(pipeline, base)
    lists = _expand_lists(pipeline, base, stages)
    try:
        interpolate(tree, tree, ())
    except OptsError as error:  # Validating a value that didn't resolve would only repeat this.
        raise OptsError(*dict.fromkeys([*pipeline.problems, *error.problems])) from None
    tree.measure(Tally())  # With its presets and defaults, as the run folder will hold it.
    for slot in (*stages.values(), *(slot for slots in lists.values() for slot in slots)):
        pipeline.bind(slot)
    _use_given_val_split(tree)
    settings = _validate_settings(pipeline)
    if must_train:
        pipeline.problems += broken_rules(tree, base, stages, settings)
        pipeline.problems += unwatchable_metrics([*stages.values(), *lists["callback"]], settings)
    pipeline.raise_problems()
    assert settings is not None
    paths = tree.value["import_paths"].value
    for folder in [str(found.import_folder) for found in pipeline.found if found.import_folder]:
        if folder not in [node.value for node in paths]:
            paths.append(Node(folder, Source("beside the opts")))
    return Resolution(tree, base, settings, stages, lists, pipeline.finder, pipeline.found)


def find_trainer(tree: Node) -> Found | None:
    """What `_trainer_` names, unless that is the usual base. `tree` may be any kind of config."""
    node = tree.find((TRAINER_KEY,))
    if node is None or node.value == "base":
        return None
    pipeline = Pipeline(tree)
    own = {key: _TOP_OPTIONS[key] for key in ("import_paths", "module_maps")}
    fill_defaults(own, pipeline.root.value)
    _load_maps(pipeline)
    found = _find_trainer(pipeline)
    pipeline.raise_problems()
    return found


def resolve_override(tree: Node, base: type) -> Slot | None:
    """The override stage alone; the other stages may be missing from `tree`."""
    pipeline = Pipeline(tree)
    _fill_sections(pipeline)
    _load_maps(pipeline)
    _class_to_assemble_on(pipeline, base)
    path = STAGE_PATHS["override"]
    node = _node_at(tree, path)
    slot = pipeline.expand(KINDS["override"], node, path, base)
    if slot is not None:
        interpolate(tree, node, path)
        pipeline.bind(slot)
    pipeline.raise_problems()
    return slot


def _fill_sections(pipeline: Pipeline) -> None:
    top = pipeline.root.value
    _drop_unknown_keys(pipeline, top, (), [*_TOP_OPTIONS, "extends"])
    for name, options in _SECTION_OPTIONS.items():
        section = top.setdefault(name, Node({}, DEFAULT))
        with pipeline.gathering():
            if not section.is_mapping:
                interpolate(pipeline.root, section, (name,))
        if not section.is_mapping:
            problem = f"should be a mapping with the keys {', '.join(section_keys(name))}"
            raise OptsError(*pipeline.problems, f"{where((name,), section.source)}: {problem}")
        _drop_unknown_keys(pipeline, section.value, (name,), section_keys(name))
        for key in section_keys(name):
            if key not in options:
                section.value[key] = section.value.pop(key, Node(None, DEFAULT))
        fill_defaults(options, section.value)
    fill_defaults(_TOP_OPTIONS, top)


def _drop_unknown_keys(
    pipeline: Pipeline, items: dict[str, Node], path: KeyPath, known: list[str]
) -> None:
    for key in [key for key in items if key not in known]:
        homes = [name for name in SECTIONS if key in section_keys(name)]
        hint = f"It belongs in {homes[0]}." if homes else suggest(key, known, "Keys")
        place = where((*path, key), items.pop(key).source)
        pipeline.problems.append(f"{place}: unknown key. {hint}")


def _class_to_assemble_on(pipeline: Pipeline, base: type) -> type:
    found = _find_trainer(pipeline)
    if found is None:
        return base
    named, source = found.value, pipeline.root.value[TRAINER_KEY].source
    if inspect.isclass(named) and (issubclass(named, base) or issubclass(base, named)):
        return named if issubclass(named, base) else base
    problem = f"{found.reference.short_name!r} is no subclass of {base.__name__}"
    pipeline.problems.append(f"{where((TRAINER_KEY,), source)}: {problem}")
    return base


def _load_maps(pipeline: Pipeline) -> None:
    top, finder = pipeline.root.value, pipeline.finder
    for key in ("import_paths", "module_maps"):
        if top[key].is_none:
            top[key].value = []
        if isinstance(top[key].value, str) and "${" not in top[key].value:
            top[key] = Node([top[key]], top[key].source)
    with pipeline.gathering():
        for folder in _top_value(pipeline, "import_paths"):
            finder.imports.add_folder(folder)
        _top_value(pipeline, "module_maps")
        for node in top["module_maps"].value:
            with pipeline.gathering(f"{where(('module_maps',), node.source)}: "):
                pipeline.found.append(finder.add_map(node.value, node.source))
                node.value = str(pipeline.found[-1].reference)


def _find_trainer(pipeline: Pipeline) -> Found | None:
    node = pipeline.root.value[TRAINER_KEY]
    with pipeline.gathering():
        if _top_value(pipeline, TRAINER_KEY) == "base":
            return None
        with pipeline.gathering(f"{where((TRAINER_KEY,), node.source)}: "):
            found = pipeline.finder.find(node.value, node.source, KINDS["trainer"])
            pipeline.found.append(found)
            node.value = str(found.reference)
            return found
    return None


def _top_value(pipeline: Pipeline, key: str) -> Any:
    node = pipeline.root.value[key]
    interpolate(pipeline.root, node, (key,))
    return validate(_TOP_OPTIONS[key], node, (key,))


def _expand_stages(pipeline: Pipeline, base: type) -> dict[str, Slot]:
    stages = {}
    for name, path in STAGE_PATHS.items():
        node, default = _node_at(pipeline.root, path), None
        if name == "output" and issubclass(base, BaseTrainer):
            default = None if has_own(base, "assembleAllOutputs") else _DEFAULT_OUTPUT
        if node.source is DEFAULT and node.is_none:
            node.value = default
        if slot := pipeline.expand(KINDS[name], node, path, base, default):
            stages[name] = slot
    return stages


def _expand_lists(pipeline: Pipeline, base: type, stages: dict[str, Slot]) -> dict[str, list[Slot]]:
    meters = _node_at(pipeline.root, LIST_PATHS["meter"])
    if meters.value is None and (forward := stages.get("forward")):
        source = Source(f"default of {forward.found.reference.short_name}", _folder_of(forward))
        meters.value = Node.of(forward.blueprint.traits.get("default_meters", []), source).value
    lists: dict[str, list[Slot]] = {}
    for kind, path in LIST_PATHS.items():
        node = _node_at(pipeline.root, path)
        if isinstance(node.value, str):
            with pipeline.gathering():
                interpolate(pipeline.root, node, path)
        if not isinstance(node.value, list):
            node.value = [] if node.is_none else [Node(node.value, node.source, node.text)]
        slots = [
            pipeline.expand(KINDS[kind], item, (*path, i), base) for i, item in node.children()
        ]
        lists[kind] = [slot for slot in slots if slot is not None]
    return lists


def _folder_of(slot: Slot) -> Path:
    return Path(getattr(slot.found.value, "__file__", None) or ".").parent


def _use_given_val_split(tree: Node) -> None:
    """Whoever writes out a val split means it to be used, unless `input.val` says otherwise."""
    given = tree.find((*STAGE_PATHS["input"], "splits", "val"))
    val = _node_at(tree, ("input", "val"))
    if given is not None and given.is_mapping and val.source is DEFAULT:
        val.value, val.source = True, given.source


def _validate_settings(pipeline: Pipeline) -> Settings | None:
    problems_before = len(pipeline.problems)

    def validated(options: dict[str, Option], path: KeyPath) -> dict[str, Any]:
        values = {}
        for name, option in options.items():
            with pipeline.gathering():
                at = (*path, name)
                values[name] = validate(option, _node_at(pipeline.root, at), at)
        return values

    folder = _node_at(pipeline.root, ("output", "folder"))
    if folder.text or (isinstance(folder.value, str | int | float) and not folder.is_none):
        folder.value = str(DEFAULT.locate(folder.text or str(folder.value)))
    top = validated({k: _TOP_OPTIONS[k] for k in Settings.__annotations__ if k not in SECTIONS}, ())
    sections = {name: validated(options, (name,)) for name, options in _SECTION_OPTIONS.items()}
    if len(pipeline.problems) > problems_before:
        return None
    return Settings(**top, **{name: SECTIONS[name](**values) for name, values in sections.items()})


def _node_at(tree: Node, path: KeyPath) -> Node:
    node = tree.find(path)
    assert node is not None, "the sections have been filled"
    return node
