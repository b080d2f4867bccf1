"""Turns the signals that end a job into a request to stop at the next step."""

import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from trainer.distributed.launchers import is_under_agent
from trainer.distributed.stop_signals import STOP_SIGNALS, stop_signals_handled_by


@contextmanager
def children_that_carry_on() -> Iterator[None]:
    """A signal to the whole group will leave the processes started meanwhile at work."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class StopSignal:
    #: The number of the signal that came, or 0.
    number = 0

    def listening(self) -> AbstractContextManager[None]:
        """A second Ctrl-C stops at once."""
        return stop_signals_handled_by(self._note)

    def _note(self, number: int, _: Any) -> None:
        # An agent counts Ctrl-C itself, and its ranks may hear one twice: directly, and passed on.
        if number == self.number == signal.SIGINT and not is_under_agent():
            raise KeyboardInterrupt
        self.number = number
