"""An optimizer's state, tied to the model's parameters by their names."""

from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from trainer.errors import CheckpointError
from trainer.store.checkpoint import Checkpoint
from trainer.store.names import plain_name

#: How an optimizer computes belongs to this start, not to the run.
_KERNEL_CHOICES = ("fused", "foreach", "capturable")


def parameter_names(optimizers: dict[str, Optimizer], model: nn.Module) -> dict[str, Any]:
    """For each optimizer, the names in each of its groups."""
    names = {id(parameter): plain_name(name) for name, parameter in model.named_parameters()}
    try:
        return {
            name: [[names[id(p)] for p in group["params"]] for group in optimizer.param_groups]
            for name, optimizer in optimizers.items()
        }
    except KeyError:
        raise CheckpointError("an optimizer was given a parameter that isn't the model's") from None


def restore_optimizers(
    optimizers: dict[str, Optimizer],
    model: nn.Module,
    checkpoint: Checkpoint,
    names: dict[str, list[list[str]]],
) -> None:
    """`names` is what `parameter_names` gave when the checkpoint was saved."""
    if names.keys() != optimizers.keys():
        raise CheckpointError(
            f"{checkpoint.folder} holds the optimizers {sorted(names)}, but the stages now make "
            f"{sorted(optimizers)}. Make each one during set-up, under the name that it had."
        )
    parameters = {plain_name(name): p for name, p in model.named_parameters(remove_duplicate=False)}
    for name, optimizer in optimizers.items():
        _regroup(optimizer, [[parameters[each] for each in group] for group in names[name]])
    like = {name: {"state": dict(enumerate(_parameters(o)))} for name, o in optimizers.items()}
    saved = checkpoint.read("optimizers", like)
    for name, optimizer in optimizers.items():
        _load(optimizer, saved[name])


def _regroup(optimizer: Optimizer, groups: list[list[Any]]) -> None:
    """A hook may have added a group, and a `set` of parameters has another order each time."""
    live = optimizer.param_groups
    del live[len(groups) :]
    for group, parameters in zip(live, groups, strict=False):
        group["params"][:] = parameters
    live += [{**optimizer.defaults, "params": added} for added in groups[len(live) :]]


def _load(optimizer: Optimizer, saved: dict[str, Any]) -> None:
    groups = list(optimizer.param_groups)
    for saved_group, group in zip(saved.get("param_groups", ()), groups, strict=False):
        saved_group.update({key: group[key] for key in _KERNEL_CHOICES if key in group})
    optimizer.load_state_dict(saved)
    # torch makes new groups, which a stage that kept the old ones would no longer steer.
    for position, group in enumerate(groups):
        loaded = dict(optimizer.param_groups[position])
        group.clear()
        group.update(loaded)
        optimizer.param_groups[position] = group
    # It also casts all state to its parameter's dtype, which rounds a master copy or a counter.
    for position, parameter in enumerate(_parameters(optimizer)):
        live = optimizer.state.get(parameter, {})
        for key, value in saved.get("state", {}).get(position, {}).items():
            is_tensor = isinstance(value, Tensor) and isinstance(live.get(key), Tensor)
            if is_tensor and key != "step" and live[key].dtype != value.dtype:
                live[key] = value.to(live[key].device)


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
