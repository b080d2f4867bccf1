"""Where the time of the steps goes."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from trainer.engine.dealing import Share


class Effort(NamedTuple):
    """Since this process began to train. The samples are those of all the ranks."""

    samples: int
    seconds_waiting_for_data: float
    seconds_in_steps: float


class Stopwatch:
    def __init__(self) -> None:
        self._samples, self._waiting, self._working, self._began = 0, 0.0, 0.0, 0.0

    def timing(self, shares: Iterable[Share]) -> Iterator[Share]:
        asked = time.perf_counter()
        for share in shares:
            self._began = time.perf_counter()
            self._waiting += self._began - asked
            self._samples += share.total
            yield share
            asked = time.perf_counter()

    def end_step(self) -> None:
        self._working += time.perf_counter() - self._began

    def read(self) -> Effort:
        return Effort(self._samples, self._waiting, self._working)
