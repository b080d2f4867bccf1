"""What training changes in a model besides its `state_dict`."""

from collections.abc import ItemsView
from typing import Any

import torch
from torch import Tensor, nn

from trainer.store.names import plain_name, plainly_named

_NUMBERS = (bool, int, float)
_TORCHS_OWN = frozenset(vars(nn.Module()))


class ModuleState:
    """Modes, `requires_grad`, non-persistent buffers, and numbers such as a dropout's `p`."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._as_built = {name: _attributes(module) for name, module in self._modules()}

    def shared(self) -> dict[str, Any]:
        """What is alike on all ranks."""
        return {
            "in_eval_mode": [name for name, module in self._modules() if not module.training],
            "frozen": [
                plain_name(n) for n, p in self._model.named_parameters() if not p.requires_grad
            ],
        }

    def own(self) -> dict[str, Any]:
        """What may differ between ranks, by module."""
        changes = {name: self._changes(name, module) for name, module in self._modules()}
        rebuilt = [name for name, own in changes.items() if tuple in map(type, own.values())]
        found = {}
        for name, module in self._modules():
            # Above a new tensor or object, a count or flag may describe a cache, which isn't saved.
            has_cache = any(not name or f"{each}.".startswith(f"{name}.") for each in rebuilt)
            kinds = (float,) if has_cache else _NUMBERS
            values = {key: value for key, value in changes[name].items() if type(value) in kinds}
            values |= {
                k: module._buffers.get(k) for k in sorted(module._non_persistent_buffers_set)
            }
            if values:
                found[name] = values
        return found

    @torch.no_grad()
    def restore(self, shared: dict[str, Any], own: dict[str, Any]) -> None:
        in_eval_mode, frozen = set(shared["in_eval_mode"]), set(shared["frozen"])
        for name, parameter in self._model.named_parameters():
            parameter.requires_grad_(plain_name(name) not in frozen)
        for name, module in self._modules():
            module.training = name not in in_eval_mode
            for key, saved in own.get(name, {}).items():
                live: Any = module._buffers.get(key)
                if type(saved) in _NUMBERS:
                    setattr(module, key, saved)
                elif _is_alike(live, saved) and not torch.equal(live, saved):
                    live.copy_(saved)

    def _modules(self) -> ItemsView[str, nn.Module]:
        return plainly_named(dict(self._model.named_modules())).items()

    def _changes(self, name: str, module: nn.Module) -> dict[str, Any]:
        before, now = self._as_built.get(name, {}), _attributes(module)
        return {key: value for key, value in now.items() if before.get(key) != value}


def _attributes(module: nn.Module) -> dict[str, Any]:
    """Numbers as they are; for the rest, a tuple that changes when they do."""
    own = {k: v for k, v in vars(module).items() if k not in _TORCHS_OWN}
    outlines = {key: (_shape(buffer),) for key, buffer in module._buffers.items()}
    return outlines | {k: v if type(v) in _NUMBERS else _outline(v) for k, v in own.items()}


def _outline(value: Any) -> tuple[Any, ...]:
    if isinstance(value, Tensor):
        return id(value), _shape(value), value.is_inference() or value._version
    return id(value), len(value) if isinstance(value, dict | list | set) else None


def _shape(tensor: Tensor | None) -> Any:
    return None if tensor is None or nn.parameter.is_lazy(tensor) else tensor.shape


def _is_alike(live: Any, saved: Any) -> bool:
    is_dense = all(isinstance(t, Tensor) and t.layout == torch.strided for t in (live, saved))
    return is_dense and (live.shape, live.dtype) == (saved.shape, saved.dtype)
