"""The events that algorithms and callbacks hang on. Every rank sends each of them."""

from collections.abc import Callable, Sequence
from typing import Any

from trainer.engine.tally import read_outputs
from trainer.errors import OptsError, suggest

#: Each event, and what its handlers get after the trainer.
EVENTS: dict[str, tuple[str, ...]] = {
    "on_model": ("model",),
    "on_length": ("steps",),
    "on_setup": (),
    "on_start": (),
    "on_batch": ("batch",),
    "on_loss": ("outputs", "batch"),
    "on_gradients": ("batches",),
    "on_step": (),
    "on_log": ("row",),
    "on_weights": ("weights",),
    "on_evaluation": ("metrics",),
    "on_end": ("result",),
    "on_close": (),
}
#: Those that a `run_training_net` of a stage's own may never cause.
_WITHIN_THE_STEP = ("on_batch", "on_loss", "on_gradients")


class Events:
    """Algorithms may return a replacement for an event's first value. Watchers only see it."""

    def __init__(self, trainer: Any, algorithms: Sequence[Any], watchers: Sequence[Any]) -> None:
        self._trainer, self._algorithms = trainer, algorithms
        self._sent: set[str] = set()
        self._changing = {event: _handlers(algorithms, event) for event in EVENTS}
        self._watching = {event: _handlers(watchers, event) for event in EVENTS}

    def around_forward(self, forward: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """The training forward pass, with `on_batch` before it and `on_loss` after."""

        def heard(batch: Any) -> Any:
            batch = self.send("on_batch", batch)
            return self.send("on_loss", read_outputs(forward(batch)), batch)

        return heard if self.is_heard("on_batch") or self.is_heard("on_loss") else forward

    def is_heard(self, event: str) -> bool:
        return bool(self._changing[event] or self._watching[event])

    def refuse_bypassed_algorithms(self, had_batches: bool) -> None:
        """After a step. A rank with no share of it runs no forward pass."""
        for event in _WITHIN_THE_STEP if had_batches else ():
            if event not in self._sent:
                self.refuse_algorithms(event, "this run's own run_training_net goes round it")

    def refuse_algorithms(self, event: str, reason: str) -> None:
        """Raise if an algorithm acts on `event`."""
        for algorithm in self._algorithms:
            if hasattr(algorithm, event):
                name = getattr(algorithm, "name", type(algorithm).__name__)
                raise OptsError(
                    f"algorithms: {name} can't act here: it needs the event {event}, and {reason}."
                )

    def send(self, event: str, *values: Any) -> Any:
        for handler in self._changing[event]:
            self._sent.add(event)
            replacement = handler(self._trainer, *values)
            if replacement is not None:
                values = (replacement, *values[1:])
        for handler in self._watching[event]:
            handler(self._trainer, *values)
        return values[0] if values else None


def check_listener(listener: Any, place: str = "") -> None:
    """A misspelt handler would silently never be called."""
    handlers = [name for name in dir(listener) if name.startswith("on_")]
    if unknown := [name for name in handlers if name not in EVENTS]:
        hints = (f"{n} is not an event. {suggest(n, EVENTS, 'Events')}" for n in unknown)
        raise OptsError(*(place + hint for hint in hints))
    if not handlers:
        raise OptsError(f"{place}has a method for none of the events: {', '.join(EVENTS)}")


def _handlers(listeners: Sequence[Any], event: str) -> list[Callable[..., Any]]:
    return [getattr(listener, event) for listener in listeners if hasattr(listener, event)]
