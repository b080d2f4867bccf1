"""Builds the trainer class: the stages' functions on a new subclass, the override's last."""

import functools
import types
from collections.abc import Callable
from typing import Any, TypeVar

from trainer.assembly.checksums import source_checksums
from trainer.assembly.jobs import pack_job
from trainer.assembly.pipeline import Slot
from trainer.assembly.resolve import Resolution, resolve, resolve_override
from trainer.base import BaseTrainer
from trainer.errors import OptsError
from trainer.opts.component import Experiment
from trainer.opts.defaults import defaults_in
from trainer.opts.differences import differences
from trainer.opts.frozen import freeze
from trainer.opts.load import OptsLike, load_opts
from trainer.opts.tree import Node

Base = TypeVar("Base")


def constructTrainerClass(base: type[Base], opts: OptsLike) -> type[Base]:
    """A new subclass of `base` with the stages that `opts` name. Neither argument is changed."""
    return graft(resolve(load_opts(opts), base))


def overrideAdditionalMethods(cls: type[Base], opts: OptsLike) -> type[Base]:
    """`cls` with the override that `opts` name: a new subclass, or `cls` if it has it already."""
    tree = load_opts(opts)
    slot = resolve_override(tree, cls)
    if slot is None or getattr(cls, "_override", None) == _as_named(tree, slot):
        return cls
    return _subclass(cls, _override_pass(cls, {}, tree, slot))


def graft(resolution: Resolution) -> type:
    base, namespace = resolution.base, dict[str, Any]()
    for name, slot in resolution.stages.items():
        if name != "override":
            namespace.update(_methods(slot))
    if override := resolution.stages.get("override"):
        namespace = _override_pass(base, namespace, resolution.tree, override)
    if issubclass(base, BaseTrainer):
        namespace["_experiment"] = _experiment(resolution)
        namespace["opts"] = namespace["_experiment"].opts
    return _subclass(base, namespace)


def _subclass(base: type[Base], namespace: dict[str, Any]) -> type[Base]:
    namespace = {"__module__": base.__module__, "__doc__": base.__doc__, **namespace}
    namespace["_is_grafted"] = True
    return types.new_class(
        f"Assembled{base.__name__}", (base,), {}, lambda ns: ns.update(namespace)
    )


def _methods(slot: Slot) -> dict[str, Callable[..., Any]]:
    parts = slot.blueprint.parts
    return {name: _with_options(part.target, slot.keywords[name]) for name, part in parts.items()}


def _with_options(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    if not options:
        return function

    @functools.wraps(function)
    def method(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **{**options, **keywords})

    return method


def _override_pass(base: type, stages: dict[str, Any], tree: Node, slot: Slot) -> dict[str, Any]:
    """`stages` with the override's methods on top, and `replaced` to reach what they hide."""
    methods, earlier = _methods(slot), getattr(base, "_replaced", {})
    if twice := sorted(methods.keys() & earlier.keys()):
        raise OptsError(
            f"{slot.place}: {base.__name__} already has an override of {', '.join(twice)}. "
            "Assemble on the class that it was made from."
        )
    hidden = {name: stages.get(name, getattr(base, name, None)) for name in methods}
    return {
        **stages,
        "replaced": BaseTrainer.replaced,
        **methods,
        "_replaced": {**earlier, **hidden},
        "_override": _as_named(tree, slot),
    }


def _as_named(tree: Node, slot: Slot) -> Any:
    node = tree.find(slot.path)
    return node and node.plain()


def _experiment(resolution: Resolution) -> Experiment:
    opts = freeze(resolution.tree.plain())

    def check_same(other: OptsLike) -> None:
        if isinstance(other, dict) and other == opts:
            return
        changed = differences(opts, resolve(load_opts(other), resolution.base).tree.plain())
        if changed:
            raise OptsError(
                "this class was assembled from other opts; call constructTrainerClass again for:\n"
                + "\n".join(f"  {line}" for line in changed)
            )

    couples = []
    if forward := resolution.stages.get("forward"):
        losses = [each.component() for each in forward.nested.values() if each]
        couples = [forward.blueprint.traits.get("whole_batch")]
        couples += [loss.declared("whole_batch") for loss in losses]
    return Experiment(
        opts=opts,
        defaults=defaults_in(resolution.tree),
        settings=resolution.settings,
        components={
            kind: [s.component() for s in slots] for kind, slots in resolution.lists.items()
        },
        whole_batch=any(couples),
        source_checksums=source_checksums(resolution),
        activate_imports=resolution.finder.imports.activate,
        check_same=check_same,
        pack=functools.partial(pack_job, resolution),
    )
