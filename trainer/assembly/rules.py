"""The rules that span several keys of the opts."""

from collections.abc import Iterable, Iterator

from trainer.assembly.contracts import has_own, stray_hooks
from trainer.assembly.kinds import KINDS
from trainer.assembly.pipeline import Slot
from trainer.opts.settings import STAGE_PATHS, Settings
from trainer.opts.tree import Node, dotted

_NO_VAL_SPLIT = (
    "there is no val split: set input.val to a fraction or to true, or name another metric"
)


def broken_rules(
    tree: Node, base: type, stages: dict[str, Slot], settings: Settings | None
) -> Iterator[str]:
    """`stages` lacks those that had a problem of their own, and `settings` is None likewise."""

    def is_supplied(stage: str) -> bool:
        node = tree.find(STAGE_PATHS[stage])
        return (node is not None and not node.is_none) or has_own(base, KINDS[stage].required[0])

    for stage in ("input", "model", "forward"):
        if not is_supplied(stage):
            yield f"{dotted(STAGE_PATHS[stage])}: is required; `modmap list {stage}` gives choices"
    if not is_supplied("optimizer") and not is_supplied("update"):
        yield "model.optimizer_py: name an optimizer, or a parameter_update_py that needs none"

    if update := stages.get("update"):
        uses_optimizer = update.blueprint.traits.get("uses_optimizer")
        if uses_optimizer is True and not is_supplied("optimizer"):
            yield f"{update.place} steps an optimizer: name one in model.optimizer_py"
        if uses_optimizer is False and "optimizer" in stages:
            yield f"{update.place} is a whole update and takes no optimizer: set optimizer=null"

    grafted = {part.target for slot in stages.values() for part in slot.blueprint.parts.values()}
    for slot in stages.values():
        for name in stray_hooks(slot.found.value):
            if getattr(slot.found.value, name) not in grafted:
                owners = [kind for kind in KINDS.values() if name in kind.optional]
                homes = " or ".join(kind.with_article for kind in (*owners, KINDS["override"]))
                yield f"{slot.place}: {name} would never be called. It belongs in {homes} module."

    best = settings and settings.output.best
    if best and "loss" not in best.metric and tree.find(("output", "best", "mode")) is None:
        yield f"output.best needs a mode: whether the min or the max of {best.metric} is best"
    if settings and best and best.metric.startswith("val_") and not settings.input.val:
        yield f"output.best watches {best.metric}, and {_NO_VAL_SPLIT}"


def unwatchable_metrics(slots: Iterable[Slot | None], settings: Settings | None) -> Iterator[str]:
    """A component whose option `metric` is a val metric needs a val split."""
    for slot in filter(None, slots) if settings and not settings.input.val else ():
        metric = slot.keywords.get("", {}).get("metric")
        if isinstance(metric, str) and metric.startswith("val_"):
            yield f"{slot.place} watches {metric}, and {_NO_VAL_SPLIT}"
        yield from unwatchable_metrics(slot.nested.values(), settings)
