"""The signals by which launchers, schedulers and terminals end a job."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


@contextmanager
def stop_signals_handled_by(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Only the main thread can listen. In any other, this does nothing."""
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in STOP_SIGNALS if is_main}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)
