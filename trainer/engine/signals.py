"""Turns the signals that end a job into a request to stop at the next step."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from trainer.distributed.layout import STOP_SIGNALS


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

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Only the main thread can listen. A second Ctrl-C stops at once."""
        is_main = threading.current_thread() is threading.main_thread()
        numbers = STOP_SIGNALS if is_main else ()
        previous = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _note(self, number: int, _: Any) -> None:
        # An agent counts Ctrl-C itself, and its ranks may hear one twice: directly, and passed on.
        if number == self.number == signal.SIGINT and "TORCHELASTIC_RUN_ID" not in os.environ:
            raise KeyboardInterrupt
        self.number = number
