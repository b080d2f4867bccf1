"""The stage functions that a trainer has until a module replaces them, and what they may use."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import torch
from torch import nn

from trainer.distributed.meeting import Meeting
from trainer.engine.data_spec import describe_dataset
from trainer.engine.optimizers import optimizers_in
from trainer.engine.splits import OtherData
from trainer.errors import OptsError
from trainer.opts.frozen import FrozenDict

Function = TypeVar("Function", bound=Callable[..., Any])


def placeholder(function: Function) -> Function:
    """Marks a method that doesn't count as supplying its stage."""
    function.is_placeholder = True  # type: ignore[attr-defined]
    return function


class Stages:
    opts: FrozenDict
    #: What `get_model_input_fun` returned.
    data_spec: Any
    #: The user's own module, never a wrapper.
    model: nn.Module
    #: What `gen_optimizer_fun` returned.
    optimizer: Any
    device: torch.device
    rank: int
    world_size: int
    global_batch_size: int
    #: None for a stream of unknown length.
    steps_per_epoch: int | None
    folder: Path
    #: By how much an algorithm has stretched the run.
    length_scale: float = 1.0
    #: Set when a saved run scores other data: fit nothing to it, and hold none of it out.
    other_data: OtherData | None = None
    #: For rendezvous modules.
    meeting: Meeting

    _state: dict[Any, Any]
    _replaced: ClassVar[Mapping[str, Any]] = {}

    @property
    def state(self) -> dict[Any, Any]:
        """For stages' own use. It is checkpointed, for each rank."""
        return self._state

    @state.setter
    def state(self, items: Mapping[Any, Any]) -> None:
        # Refilled, since checkpoints are made from the one dict.
        items = dict(items)
        self._state.clear()
        self._state.update(items)

    @placeholder
    def get_input_dataset(self, split: str) -> Any:
        """The data set of "train", "val" or "test"; None if there is no such split."""
        raise OptsError("input.input_name_py is required")

    def get_model_input_fun(self, dataset: Any) -> Any:
        """What the model must know of the training data, as plain data."""
        return describe_dataset(dataset)

    def gen_input_builder_fun(self, dataset: Any, is_train: bool) -> Any:
        """The callable that makes a batch from a list of samples."""
        return torch.utils.data.default_collate

    @placeholder
    def make_predictions(self, source: str) -> dict[str, Any]:
        """For the inputs in a file or folder, columns in their order, one being `prediction`."""
        raise NotImplementedError

    @placeholder
    def continue_text(self, prompt: str, length: int, temperature: float) -> str:
        """What the model writes after `prompt`."""
        raise NotImplementedError

    @placeholder
    def write_deployable(self, folder: Path) -> None:
        """Fill an empty folder with the model, in place of a `torch.export` program."""
        raise NotImplementedError

    @placeholder
    def init_model(self) -> nn.Module:
        raise OptsError("model.model_name_py is required")

    @placeholder
    def gen_forward_pass_builder_fun(self, model: nn.Module, is_train: bool) -> Any:
        """`forward(batch)`, giving the mean loss, or a dict of `loss`, `weight` and more."""
        raise OptsError("model.forward_pass_py is required")

    @placeholder
    def gen_optimizer_fun(self, model: nn.Module) -> Any:
        """A torch optimizer, or a dict of them."""
        return None

    @placeholder
    def gen_param_update_builder_fun(self, model: nn.Module, optimizer: Any) -> Any:
        """`update(step)`, called with the final gradients in place. It may return values to log."""
        optimizers = list(optimizers_in(optimizer).values())

        def update(step: int) -> None:
            for each in optimizers:
                self.step_optimizer(each)

        update.uses_only_pieces = True  # type: ignore[attr-defined]
        return update

    def gen_rendezvous_ctx(self) -> Any:
        """How this rank meets the others. None: as the launcher says."""
        return None

    def fun_per_epoch_b4RunNet(self, epoch: int) -> None:
        pass

    def fun_per_iter_b4RunNet(self, epoch: int, epoch_iter: int) -> None:
        pass

    def fun_per_iter_aftRunNet(self, epoch: int, epoch_iter: int) -> None:
        pass

    def fun_per_epoch_aftRunNet(self, epoch: int) -> None:
        pass

    def check_output(self) -> None:
        """Raise now, before training, if the output won't be able to do its work."""

    def fun_conclude_operator(self) -> None:
        """Last work, with the final weights in the model."""

    def step_optimizer(self, optimizer: Any) -> None:
        raise NotImplementedError

    def replaced(self, name: str) -> Callable[..., Any]:
        """The method that the override module's function of that name took the place of."""
        method = self._replaced.get(name)
        if method is None:
            raise AttributeError(f"the override module replaced no method {name!r}")
        return method.__get__(self)
