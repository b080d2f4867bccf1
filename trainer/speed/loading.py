"""Moves loading to worker processes if the steps wait for it, and keeps them if they help.

The trial is made on the run's own batches, which are the same either way, so it wastes nothing.
"""

import itertools
import statistics
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import Any

from trainer.engine.order import Indices
from trainer.engine.sources import SampleSource
from trainer.speed.copying import tensors_in
from trainer.speed.statelessness import state_digest
from trainer.speed.tracing import LeftOutError

_STEPS_A_PHASE = 8
#: Workers are tried if loading takes this share of a step, and kept if they save this much.
_LEAST_WAIT, _LEAST_GAIN = 0.1, 0.05
#: They are started anew for each pass over the data, which must be long enough to repay that.
_SHORTEST_PASS_SECONDS = 3.0


class TriedSource:
    def __init__(
        self,
        here: SampleSource,
        in_workers: SampleSource,
        batches_a_step: int,
        steps_a_pass: int,
        note: Callable[[int, str], None],
    ) -> None:
        """`note` is told how many workers were chosen, and why."""
        self._here, self._in_workers, self._source, self._note = here, in_workers, here, note
        self._batches_a_step, self._steps_a_pass = batches_a_step, steps_a_pass
        #: For each batch of this phase, the seconds of its loading, and until the next was wanted.
        self._times: list[tuple[float, float]] = []
        self._phases: Any = self._trial()
        next(self._phases)

    def load(self, requests: Iterable[Indices], key: int) -> Generator[Any, None, None]:
        while self._phases is not None or self._source is self._in_workers:
            source, asked = self._source, time.perf_counter()
            requests, ahead = itertools.tee(requests)  # Workers read ahead of what is used.
            with closing(source.load(ahead, key)) as loaded:
                for indices in requests:
                    batch = self._next(loaded, indices, key)
                    loaded_at = time.perf_counter()
                    yield batch
                    self._advance(loaded_at - asked, time.perf_counter() - asked)
                    asked = time.perf_counter()
                    if self._source is not source:
                        break
                else:
                    return
        yield from self._here.load(requests, key)

    def _next(self, loaded: Iterator[Any], indices: Indices, key: int) -> Any:
        if self._source is self._here:
            return next(loaded)
        try:
            batch = next(loaded)
            # A worker has one thread, so a large sum may be rounded otherwise there.
            is_due = self._phases is not None and not self._times
            if not is_due or _are_same(batch, next(self._here.load([indices], key))):
                return batch
            reason = "a worker's batch isn't the same to the last bit"
        except Exception as error:  # If the fault is the data's, it is raised again below.
            reason = f"loading failed in a worker: {str(error).strip().rpartition(chr(10))[2]}"
        batch = next(self._here.load([indices], key))
        self._settle(self._here, reason)
        return batch

    def _advance(self, loading: float, whole: float) -> None:
        if self._phases is None:
            return
        self._times.append((loading, whole))
        if len(self._times) == _STEPS_A_PHASE * self._batches_a_step:
            medians, self._times = [*map(self._a_step, zip(*self._times, strict=True))], []
            try:
                self._phases.send(medians)
            except LeftOutError as reason:
                self._settle(self._here, str(reason))
            except StopIteration as gain:
                self._settle(self._in_workers, gain.value)

    def _trial(self) -> Generator[None, list[float], str]:
        """At each `yield`, a phase passes. It gives the seconds of loading, and of a whole step."""
        loading, step = yield
        if loading < _LEAST_WAIT * step:
            raise LeftOutError(f"loading takes only {loading / step:.0%} of a step")
        if step * self._steps_a_pass < _SHORTEST_PASS_SECONDS:
            raise LeftOutError("a pass over the data is too short to repay starting them")
        before = state_digest(self._here)
        yield
        if state_digest(self._here) != before:
            raise LeftOutError("loading changes the data set, and each worker would have a copy")
        _, step = yield
        self._source = self._in_workers
        yield  # They are still starting, and then have batches in stock.
        _, own = yield
        times = f"{1000 * own:.3g} ms a step with them, {1000 * step:.3g} without"
        if own > (1 - _LEAST_GAIN) * step:
            raise LeftOutError(times)
        return times

    def _a_step(self, seconds: tuple[float, ...]) -> float:
        size = self._batches_a_step
        return statistics.median(
            sum(seconds[at : at + size]) for at in range(0, len(seconds), size)
        )

    def _settle(self, source: SampleSource, reason: str) -> None:
        self._source, self._phases = source, None
        self._note(source.num_workers, reason)


def _are_same(batch: Any, expected: Any) -> bool:
    pairs = zip(tensors_in(batch), tensors_in(expected), strict=True)
    return all(bool(((a == b) | (a.isnan() & b.isnan())).all()) for a, b in pairs)
