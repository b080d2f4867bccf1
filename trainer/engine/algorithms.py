"""Algorithms: listeners that change the batch, the model, the loss or the schedule."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from trainer.engine.events import Events, check_listener
from trainer.errors import OptsError
from trainer.opts.component import Component


class Algorithm:
    """Define a method for each event that it acts on."""

    #: Algorithms act by rising order and then by name, however the opts list them.
    order = 50
    #: Each algorithm that it can't be combined with, and why.
    conflicts: tuple[tuple[str, str], ...] = ()
    #: Whether a checkpoint needs its state from only one rank.
    is_alike_on_all_ranks = False
    #: As the opts name it.
    name = "an algorithm"

    def __init__(self, options: Any = None, /) -> None:
        self.options = options

    def refusal(self, reason: str) -> OptsError:
        """The error to raise when it can't act on this run."""
        return OptsError(f"algorithms: {self.name} can't act here: {reason}.")


def build_algorithms(components: Sequence[Component]) -> dict[str, Any]:
    """By name, in the order in which they act."""
    built: dict[str, Any] = {}
    for component in components:
        name, algorithm = component.reference.short_name, component.build()
        if name in built:
            raise OptsError(f"algorithms: {name} is listed twice")
        if hasattr(algorithm, "initialize_object"):
            algorithm = algorithm.initialize_object()
            check_listener(algorithm, f"algorithms: {name}: ")
        if isinstance(algorithm, Algorithm):
            algorithm.name = name
        built[name] = algorithm
    for name, algorithm in built.items():
        for other, reason in getattr(algorithm, "conflicts", ()):
            if other in built:
                raise OptsError(f"algorithms: {name} conflicts with {other}: {reason}")
    order = sorted(built, key=lambda name: (getattr(built[name], "order", Algorithm.order), name))
    return {name: built[name] for name in order}


class StandIns:
    """What algorithms want evaluated and saved in place of the weights, such as their average."""

    def __init__(self, model: nn.Module, events: Events) -> None:
        self._model, self._events, self._are_in = model, events, False

    @torch.no_grad()
    def put_in(self) -> list[tuple[Tensor, Tensor]]:
        """Gives each weight that was changed, with the value that it had."""
        self._are_in = True
        if not self._events.is_heard("on_weights"):
            return []
        own, swapped = self._model.state_dict(keep_vars=True), []
        for name, chosen in self._events.send("on_weights", dict(own)).items():
            if chosen is not own[name]:
                swapped.append((own[name], own[name].clone()))
                own[name].copy_(chosen)
        return swapped

    @contextmanager
    def in_place(self) -> Iterator[None]:
        were_in = self._are_in  # An algorithm must never be handed its own stand-ins.
        swapped = [] if were_in else self.put_in()
        try:
            yield
        finally:
            self._are_in = were_in
            with torch.no_grad():
                for weight, original in reversed(swapped):
                    weight.copy_(original)
