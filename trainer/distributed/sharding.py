"""Strategy `fsdp`: FSDP2 shards each block, and the rest of the model as one more unit."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.utils._pytree import tree_leaves, tree_map_only

from trainer.distributed.blocks import find_blocks
from trainer.distributed.ranks import Ranks
from trainer.distributed.replicas import Replicas
from trainer.distributed.shards import is_sharded
from trainer.distributed.turns import Turns
from trainer.errors import TrainingError

_RULE = "Under fsdp a block's parameters are whole only inside its own forward"
_SUMS_UNUSED = hasattr(FSDPModule, "set_reduce_scatter_unused_params")  # torch 2.11 doesn't.


class _Root(nn.Module):
    """Gathers the parameters outside the blocks around any function, not only model.forward."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, call: Callable[[], Any]) -> Any:
        return call()


class Shards(Replicas):
    needs_lockstep = True

    def __init__(self, model: nn.Module, ranks: Ranks, device_type: str) -> None:
        super().__init__(model, ranks)
        mesh = init_device_mesh(device_type, (ranks.world_size,))
        scalars = {parameter for parameter in model.parameters() if parameter.ndim == 0}
        self._blocks = find_blocks(model)
        self._root: Any = _Root(model)
        self._used: set[str] = set()
        #: For each unit, the whole parameters that are trained, by name.
        self._watched: dict[nn.Module, dict[str, Tensor]] = defaultdict(dict)
        self._is_calling = self._is_last = self._has_unsummed = False
        turns = Turns(ranks, lambda: self._is_calling)
        self._end_step = turns.check("the end of the step")
        self._root.register_forward_hook(turns.check("the end of the forward pass"))
        units: list[tuple[str, Any]] = [*self._blocks.items(), ("the model", self._root)]
        for name, unit in units:
            unit.register_forward_hook(lambda _, __, out: tree_map_only(Tensor, _unviewed, out))
            fill = functools.partial(self._give_all_a_gradient, unit)
            unit.register_forward_hook(turns.backward_check(name, unit is self._root, fill))
            fully_shard(unit, mesh=mesh, ignored_params=scalars, reshard_after_forward=True)
            unit.register_forward_pre_hook(turns.check(f"the forward pass of {name}"), prepend=True)
            unit.set_gradient_divide_factor(1.0)  # The step weighs the gradients itself.
            unit.set_force_sum_reduction_for_comms(True)
        if _SUMS_UNUSED:
            cast(Any, self._root).set_reduce_scatter_unused_params(True)
        self._root.register_forward_pre_hook(lambda root, _: self._watch_use(root, model, ""))
        for name, block in self._blocks.items():
            block.register_forward_pre_hook(lambda b, _, name=name: self._watch_use(b, b, name))
            for inner_name, inner in list(block.named_modules(prefix=name))[1:]:
                inner.register_forward_pre_hook(functools.partial(_refuse_bypass, name, inner_name))

    def call(self, function: Callable[..., Any], *arguments: Any, is_last: bool = True) -> Any:
        if self._is_calling:
            return function(*arguments)
        self._root.set_requires_gradient_sync(is_last)
        self._is_calling, self._is_last = True, is_last
        try:
            outputs = self._root(lambda: function(*arguments))
        except RuntimeError as error:
            if "DTensor" not in str(error):
                raise
            raise TrainingError(
                f"{_caller_in(error, self._blocks)} used a sharded parameter. {_RULE}."
            ) from error
        finally:
            self._is_calling = False
        for output in filter(is_sharded, tree_leaves(outputs)):
            name = _shard_behind(output, self.model)
            raise TrainingError(f"the forward pass used a sharded parameter{name}. {_RULE}.")
        return outputs

    def sum_gradients(self, parameters: Sequence[Tensor]) -> None:
        """FSDP has summed those of the shards, with zeros where a rank had none."""
        self._end_step()
        sharded = {name: p for name, p in self.model.named_parameters() if is_sharded(p)}
        *users, unsummed = self.ranks.total(
            [*(name in self._used for name in sharded), self._has_unsummed]
        )
        if unsummed:  # The last micro-batch's loss was a constant, and only a backward pass sums.
            self.call(torch.zeros((), requires_grad=True).clone).backward()
        super().sum_gradients([p for p in parameters if not is_sharded(p)])
        wanted = set(map(id, parameters))
        for parameter, count in zip(sharded.values(), users, strict=True):
            if not count or id(parameter) not in wanted:
                parameter.grad = None
        self._used, self._has_unsummed = set(), False

    @torch.compiler.disable
    def _watch_use(self, unit: nn.Module, module: nn.Module, prefix: str) -> None:
        watched = self._watched[unit]
        for name, parameter in module.named_parameters(prefix):
            is_whole = parameter.requires_grad and not is_sharded(parameter)
            if is_whole and watched.get(name) is not parameter:
                watched[name] = parameter
                parameter.register_hook(functools.partial(self._note_use, name))

    def _give_all_a_gradient(self, unit: nn.Module) -> None:
        """Or FSDP would sum only those that a rank has, and pair up different parameters."""
        if _SUMS_UNUSED:
            return
        for parameter in self._watched[unit].values():
            if parameter.ndim and parameter.requires_grad and parameter.grad is None:
                parameter.grad = parameter.new_zeros(parameter.shape)

    def _note_use(self, name: str, _: Tensor) -> None:
        self._used.add(name)
        self._has_unsummed = not self._is_last


def _unviewed(output: Tensor) -> Tensor:
    """An in-place operation on a view would drop the hook by which FSDP meets the backward pass."""
    return output.clone() if output.requires_grad and output._is_view() else output


def _refuse_bypass(block: str, name: str, module: nn.Module, _: Any) -> None:
    if any(map(is_sharded, module.parameters(recurse=False))):
        raise TrainingError(f"{name} was called from outside the forward of {block}. {_RULE}.")


def _shard_behind(output: Tensor, model: nn.Module) -> str:
    """A comma and the name of a sharded parameter that `output` depends on, if one shows."""
    names = {id(p): name for name, p in model.named_parameters() if is_sharded(p)}
    pending, seen = [output.grad_fn], set()
    while pending:
        node: Any = pending.pop()
        if node is not None and node not in seen:
            if name := names.get(id(getattr(node, "variable", None))):
                return f", {name}"
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
    return ""


def _caller_in(error: BaseException, blocks: dict[str, nn.Module]) -> str:
    """The method of a block in which `error` arose, or else the innermost code outside torch."""
    names, caller = {id(block): name for name, block in blocks.items()}, "the forward pass"
    entry = error.__traceback__
    while entry is not None:
        frame, entry = entry.tb_frame, entry.tb_next
        if name := names.get(id(frame.f_locals.get("self"))):
            return f"{name}.{frame.f_code.co_name}"
        if not frame.f_globals.get("__name__", "").startswith(("torch.", "trainer.")):
            caller = f"{frame.f_code.co_name} ({frame.f_code.co_filename}, line {frame.f_lineno})"
    return caller
