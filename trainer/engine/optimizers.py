"""What the core knows of optimizers: what they can train, how they step, and their rate."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.optim import LBFGS, SGD, Adafactor, Adagrad, Optimizer, Rprop, SparseAdam

from trainer.distributed.shards import is_sharded
from trainer.engine.norms import clip
from trainer.errors import OptsError, TrainingError


def optimizers_in(returned: Any) -> dict[str, Optimizer]:
    """What `gen_optimizer_fun` returned, by name. A lone optimizer's name is empty."""
    if returned is None:
        return {}
    named = dict(returned) if isinstance(returned, Mapping) else {"": returned}
    if not named or not all(hasattr(optimizer, "param_groups") for optimizer in named.values()):
        raise TrainingError(
            f"gen_optimizer_fun must return a torch optimizer or a dict of them, not {returned!r}"
        )
    return named


def adopt(optimizer: Optimizer, model: nn.Module) -> None:
    """Refuse parameters that the core would neither sync nor save."""
    own = set(map(id, model.parameters()))
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if id(parameter) not in own:
                raise TrainingError(
                    f"the optimizer holds a parameter of shape {tuple(parameter.shape)} that isn't "
                    "the model's. Make it part of the model, so that it is synced and saved."
                )
        if "foreach" in group and len(set(map(is_sharded, group["params"]))) > 1:
            group["foreach"] = False  # Those kernels can't mix shards with replicated scalars.
    if type(optimizer).__module__.startswith("torch.optim."):
        _refuse_ignored_decay(optimizer)
    if isinstance(optimizer, LBFGS | Adafactor | Rprop) and any(
        map(is_sharded, model.parameters())
    ):
        raise OptsError(
            f"{type(optimizer).__name__} can't update fsdp's shards: set distributed.strategy=ddp"
        )
    if isinstance(optimizer, SparseAdam):
        optimizer.register_step_pre_hook(lambda stepping, *_: _refuse_dense(stepping, model))
    elif type(optimizer).step.__module__.startswith("torch.optim."):
        optimizer.register_step_pre_hook(_make_dense)


def _make_dense(optimizer: Optimizer, *_: Any) -> None:
    """Gives the step that a dense gradient would have, where torch refuses a sparse one."""
    for group in optimizer.param_groups:
        if group.get("weight_decay") or not isinstance(optimizer, SGD | Adagrad):
            for parameter in group["params"]:
                if (gradient := parameter.grad) is not None and gradient.is_sparse:
                    parameter.grad = gradient.to_dense()


def _refuse_ignored_decay(optimizer: Optimizer) -> None:
    """torch keeps any key in a group, whether or not the optimizer reads it."""
    is_given = any(group.get("weight_decay") for group in optimizer.param_groups)
    if is_given and "weight_decay" not in optimizer.defaults:
        raise OptsError(f"optimizer groups: {type(optimizer).__name__} has no weight_decay")


def _refuse_dense(optimizer: Optimizer, model: nn.Module) -> None:
    held = {parameter for group in optimizer.param_groups for parameter in group["params"]}
    for name, parameter in model.named_parameters():
        if parameter in held and parameter.grad is not None and not parameter.grad.is_sparse:
            raise TrainingError(
                f"SparseAdam takes only sparse gradients, as of nn.Embedding(sparse=True), and "
                f"that of {name} is dense"
            )


def needs_closure(optimizer: Any) -> bool:
    return _needs_closure(optimizer.__class__)


@functools.cache
def _needs_closure(optimizer_class: Any) -> bool:
    closure = inspect.signature(optimizer_class.step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


class Updater:
    """Carries out the two parts of an update that are work for the device."""

    def clip(self, parameters: list[Tensor], norm: Tensor, max_norm: float) -> None:
        clip(parameters, norm, max_norm)

    def step(self, optimizer: Optimizer) -> None:
        optimizer.step()


class Rates:
    """The rate that each optimizer's first group had when it last stepped."""

    def __init__(self, optimizers: Mapping[str, Optimizer]) -> None:
        self.last: dict[str, Any] = {}
        for position, (name, optimizer) in enumerate(optimizers.items()):
            key = f"lr_{name}" if position else "lr"
            if isinstance(optimizer, Optimizer):
                optimizer.register_step_pre_hook(lambda o, *_, key=key: self._note(key, o))

    def _note(self, key: str, optimizer: Optimizer) -> None:
        rate = optimizer.param_groups[0].get("lr")
        if rate is not None:
            self.last[key] = rate.clone() if isinstance(rate, Tensor) else rate
