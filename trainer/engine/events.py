"""The events that algorithms and callbacks hang on. Every rank sends each of them."""

from collections.abc import Callable, Sequence
from typing import Any

from trainer.engine.tally import read_outputs

#: Each event, and what its handlers get after the trainer.
EVENTS: dict[str, tuple[str, ...]] = {
    "on_model": ("model",),
    "on_length": ("steps",),
    "on_start": (),
    "on_batch": ("batch",),
    "on_loss": ("outputs", "batch"),
    "on_gradients": ("batches",),
    "on_step": (),
    "on_log": ("row",),
    "on_evaluation": ("metrics",),
    "on_end": ("result",),
}


class Events:
    """Algorithms may return a replacement for an event's first value. Watchers only see it."""

    def __init__(self, trainer: Any, algorithms: Sequence[Any], watchers: Sequence[Any]) -> None:
        self._trainer = trainer
        self._changing = {event: _handlers(algorithms, event) for event in EVENTS}
        self._watching = {event: _handlers(watchers, event) for event in EVENTS}

    def around_forward(self, forward: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """The training forward pass, with `on_batch` before it and `on_loss` after."""

        def heard(batch: Any) -> Any:
            batch = self.send("on_batch", batch)
            return self.send("on_loss", read_outputs(forward(batch)), batch)

        is_heard = any(self._changing[e] or self._watching[e] for e in ("on_batch", "on_loss"))
        return heard if is_heard else forward

    def send(self, event: str, *values: Any) -> Any:
        for handler in self._changing[event]:
            replacement = handler(self._trainer, *values)
            if replacement is not None:
                values = (replacement, *values[1:])
        for handler in self._watching[event]:
            handler(self._trainer, *values)
        return values[0] if values else None


def _handlers(listeners: Sequence[Any], event: str) -> list[Callable[..., Any]]:
    return [getattr(listener, event) for listener in listeners if hasattr(listener, event)]
