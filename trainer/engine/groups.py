"""Parameter groups, by the patterns of their names."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from pydantic import NonNegativeFloat
from torch import Tensor, nn

from trainer.errors import OptsError


@dataclass(frozen=True)
class Group:
    #: A shell-style pattern on parameters' names, such as `*.bias`, or the name of a module.
    pattern: str
    lr: NonNegativeFloat | None = None
    weight_decay: NonNegativeFloat | None = None


def parameter_groups(
    model: nn.Module, groups: Sequence[Group] = (), decay_norms_and_biases: bool = True
) -> list[dict[str, Any]]:
    """The ungrouped parameters first. Frozen ones are included, as they may be unfrozen."""
    names: dict[Tensor, list[str]] = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        names.setdefault(parameter, []).append(name)
    if not names:
        raise OptsError("the model has no parameters to optimize")
    left, chosen = dict(names), []
    for group in groups:
        members = [p for p in left if any(_matches(name, group.pattern) for name in names[p])]
        if not members:
            raise OptsError(_unmatched(group.pattern, [n for each in names.values() for n in each]))
        for member in members:
            del left[member]
        given = {"lr": group.lr, "weight_decay": group.weight_decay}
        chosen.append((members, {key: value for key, value in given.items() if value is not None}))
    exempt = set() if decay_norms_and_biases else _norms_and_biases(model)
    split = []
    for members, own in [(list(left), {}), *chosen]:
        split.append({"params": [p for p in members if p not in exempt], **own})
        split.append({"params": [p for p in members if p in exempt], **own, "weight_decay": 0.0})
    return [group for group in split if group["params"]]


def _matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def _norms_and_biases(model: nn.Module) -> set[Tensor]:
    """By shape, since users' layers have names of their own; some norms do hold matrices."""
    return {
        parameter
        for module in model.modules()
        for name, parameter in module.named_parameters(recurse=False)
        if parameter.ndim <= 1 or name == "bias" or isinstance(module, nn.LayerNorm | nn.RMSNorm)
    }


def _unmatched(pattern: str, names: list[str]) -> str:
    if any(_matches(name, pattern) for name in names):
        return f"optimizer groups: all that {pattern!r} matches is in an earlier group"
    shown = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
    return f"optimizer groups: the pattern {pattern!r} matches no parameter. The model has {shown}"
