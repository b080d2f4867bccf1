"""What a checkpoint holds: takes it from the live objects, and puts it back."""

import logging
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from trainer.distributed.ranks import Ranks
from trainer.engine.position import Position
from trainer.engine.stateful import is_stateful
from trainer.errors import CheckpointError
from trainer.store.checkpoint import Checkpoint
from trainer.store.module_state import ModuleState
from trainer.store.names import named_like, plainly_named
from trainer.store.optimizer_state import parameter_names, restore_optimizers
from trainer.store.refill import refill

_log = logging.getLogger("modmap")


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

    def __post_init__(self) -> None:
        self._modules = ModuleState(self.model)

    def parts(self, log_mark: Any) -> dict[str, Any]:
        return {
            "model": plainly_named(self.model.state_dict()),
            "optimizers": {name: each.state_dict() for name, each in self.optimizers().items()},
            "alike": {name: each.state_dict() for name, each in self._alike().items()},
            "loop": {
                "position": asdict(self.at),
                "log": log_mark,
                "modules": self._modules.shared(),
                "parameter_groups": parameter_names(self.optimizers(), self.model),
            },
            f"rank-{self.ranks.rank}": self._own(),
        }

    def restore(self, checkpoint: Checkpoint) -> Any:
        """Gives the log's mark."""
        self.restore_weights(checkpoint)
        loop = checkpoint.read("loop")
        vars(self.at).update(loop["position"])
        own = self._read_own(checkpoint)
        self._modules.restore(loop["modules"], own["modules"])
        restore_optimizers(self.optimizers(), self.model, checkpoint, loop["parameter_groups"])
        others = self._others()
        for name, value in others.items():
            if name in own["objects"]:
                value.load_state_dict(own["objects"][name])
        expected = {n for n in others if not getattr(others[n], "only_watches", False)}
        # A callback can have gone only if it merely watched.
        saved_names = {n for n in own["objects"] if n in others or not n.startswith("callbacks.")}
        if unmatched := sorted((expected - saved_names) | (saved_names - others.keys())):
            _log.warning(
                "These are in the checkpoint or in the stages but not in both, so their state "
                "starts anew: %s",
                ", ".join(unmatched),
            )
        for key, saved in own["objects_in_state"].items():
            if not is_stateful(self.state.get(key)):
                raise CheckpointError(
                    f"self.state[{key!r}] has a state_dict, so it must be made during set-up, "
                    "for instance in init_model, before a checkpoint can be loaded into it"
                )
            self.state[key].load_state_dict(saved)
        objects = {key: self.state[key] for key in own["objects_in_state"]}
        refill(self.state, own["self.state"] | objects, self.model)
        return loop["log"]

    def restore_weights(self, checkpoint: Checkpoint) -> None:
        """With what may stand in for them, such as their average."""
        live = {name: each.state_dict() for name, each in self._alike().items()}
        for name, saved in checkpoint.read("alike", live, self.device).items():
            if name in live:
                self.objects[name].load_state_dict(saved)
        own = self.model.state_dict()
        saved = checkpoint.read("model", plainly_named(own))
        try:
            self.model.load_state_dict(named_like(own, saved))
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
            "modules": self._modules.own(),
        }

    def optimizers(self) -> dict[str, Optimizer]:
        return {name: each for name, each in self.objects.items() if isinstance(each, Optimizer)}

    def _alike(self) -> dict[str, Any]:
        marked = self.objects.items()
        return {
            name: each for name, each in marked if getattr(each, "is_alike_on_all_ranks", False)
        }

    def _others(self) -> dict[str, Any]:
        shared = self.optimizers() | self._alike()
        return {name: each for name, each in self.objects.items() if name not in shared}
