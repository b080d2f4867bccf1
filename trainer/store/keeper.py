"""What a checkpoint holds: takes it from the live objects, and puts it back."""

from collections import deque
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from trainer.distributed.ranks import Ranks
from trainer.engine.position import Position
from trainer.engine.stateful import is_stateful
from trainer.errors import CheckpointError
from trainer.store.checkpoint import Checkpoint

#: How an optimizer computes belongs to this start, not to the run.
_KERNEL_CHOICES = ("fused", "foreach", "capturable")


@dataclass
class Keeper:
    model: nn.Module
    #: Whatever has `state_dict`, by name. Optimizers are alike on all ranks; the rest may differ.
    objects: dict[str, Any]
    #: The trainer's `state`.
    state: dict[Any, Any]
    at: Position
    ranks: Ranks
    device: torch.device

    def parts(self, log_mark: Any) -> dict[str, Any]:
        return {
            "model": dict(self.model.state_dict()),
            "optimizers": {name: each.state_dict() for name, each in self._optimizers().items()},
            "run": {
                "position": asdict(self.at),
                "log": log_mark,
                "in_eval_mode": [
                    n for n, module in self.model.named_modules() if not module.training
                ],
                "frozen": [n for n, p in self.model.named_parameters() if not p.requires_grad],
            },
            f"rank-{self.ranks.rank}": self._own(),
        }

    def restore(self, checkpoint: Checkpoint) -> Any:
        """Gives the log's mark."""
        self.restore_weights(checkpoint)
        run = checkpoint.read("run")
        vars(self.at).update(run["position"])
        in_eval_mode, frozen = set(run["in_eval_mode"]), set(run["frozen"])
        for name, module in self.model.named_modules():
            module.training = name not in in_eval_mode
        for name, parameter in self.model.named_parameters():
            parameter.requires_grad_(name not in frozen)
        self._restore_optimizers(checkpoint)
        own = self._read_own(checkpoint)
        for name, value in self._others().items():
            if name in own["objects"]:
                value.load_state_dict(own["objects"][name])
        for key, saved in own["objects_in_state"].items():
            if not is_stateful(self.state.get(key)):
                raise CheckpointError(
                    f"self.state[{key!r}] has a state_dict, so it must be made during set-up, "
                    "for instance in init_model, before a checkpoint can be loaded into it"
                )
            self.state[key].load_state_dict(saved)
        _refill(self.state, own["self.state"] | {k: self.state[k] for k in own["objects_in_state"]})
        return run["log"]

    def restore_weights(self, checkpoint: Checkpoint) -> None:
        try:
            self.model.load_state_dict(checkpoint.read("model", self.model.state_dict()))
        except RuntimeError as error:
            raise CheckpointError(f"{checkpoint.folder} doesn't fit the model: {error}") from None

    def _read_own(self, checkpoint: Checkpoint) -> dict[str, Any]:
        is_same_layout = checkpoint.manifest["ranks"] == self.ranks.world_size
        part = f"rank-{self.ranks.rank if is_same_layout else 0}"
        return checkpoint.read(part, self._own(), self.device)

    def _own(self) -> dict[str, Any]:
        return {
            "self.state": {k: v for k, v in self.state.items() if not is_stateful(v)},
            "objects_in_state": {
                k: v.state_dict() for k, v in self.state.items() if is_stateful(v)
            },
            "objects": {name: value.state_dict() for name, value in self._others().items()},
        }

    def _optimizers(self) -> dict[str, Optimizer]:
        return {name: each for name, each in self.objects.items() if isinstance(each, Optimizer)}

    def _others(self) -> dict[str, Any]:
        return {
            name: each for name, each in self.objects.items() if not isinstance(each, Optimizer)
        }

    def _restore_optimizers(self, checkpoint: Checkpoint) -> None:
        like = {
            name: {"state": dict(enumerate(p for g in each.param_groups for p in g["params"]))}
            for name, each in self._optimizers().items()
        }
        saved = checkpoint.read("optimizers", like)
        for name, optimizer in self._optimizers().items():
            try:
                groups = zip(saved[name]["param_groups"], optimizer.param_groups, strict=True)
                for saved_group, group in groups:
                    saved_group.update({key: group[key] for key in _KERNEL_CHOICES if key in group})
                optimizer.load_state_dict(saved[name])
            except (KeyError, ValueError):
                raise CheckpointError(
                    f"{name} has other parameter groups than when {checkpoint.folder.name} was "
                    "saved. Give it every parameter at the start, frozen ones too."
                ) from None


def _refill(live: Any, saved: Any) -> Any:
    """`saved`, in `live`'s own containers and tensors, which stages may hold references to."""
    if live is saved or type(live) is not type(saved):
        return saved
    if isinstance(live, dict):
        items = {key: _refill(live.get(key), value) for key, value in saved.items()}
        live.clear()
        for key, value in items.items():
            live[key] = value
    elif isinstance(live, list | deque | set):
        live.clear()
        (live.update if isinstance(live, set) else live.extend)(saved)
    elif isinstance(live, Tensor) and (live.shape, live.dtype) == (saved.shape, saved.dtype):
        live.detach().copy_(saved)
    elif isinstance(live, torch.Generator):
        live.set_state(saved.get_state())
    elif hasattr(live, "bit_generator"):
        live.bit_generator.state = saved.bit_generator.state
    elif hasattr(live, "setstate"):
        live.setstate(saved.getstate())
    else:
        return saved
    return live
