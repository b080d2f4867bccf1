"""How ranks find each other afresh, whatever an earlier attempt left in their store."""

import logging
import time
import uuid
from collections.abc import Callable
from datetime import timedelta
from functools import partial

import torch.distributed as dist

from trainer.errors import LaunchError

#: How long a wait may last before the log says what it is for.
_QUIET_SECONDS = 20
_SAME_JOB = "Every host needs the same run folder and number of ranks, and ranks of its own."

_log = logging.getLogger("modmap")


class RollCall:
    """All must answer the same call of rank 0, so a rank that came and then died isn't counted."""

    def __init__(self, job: str, rank: int, world_size: int, timeout: timedelta) -> None:
        self._job, self._rank, self._world_size, self._timeout = job, rank, world_size, timeout
        # A store serves one rank at a time, so more ranks need longer, and must ask less often.
        self._round_seconds = max(2, world_size / 4)
        self._began, self._has_spoken = time.monotonic(), False

    def attend(self, open_store: Callable[[], dist.Store]) -> dist.Store:
        """Gives a part of the store that only the ranks who answered know of."""
        store = self._answer(open_store) if self._rank else self._call(open_store())
        store.set_timeout(self._timeout)
        return store

    def _call(self, shared: dist.Store) -> dist.Store:
        store = dist.PrefixStore(self._job, shared)
        while True:
            call = uuid.uuid4().hex
            store.set("call", call)
            keys = [f"{call}/here/{rank}" for rank in range(1, self._world_size)]
            if self._polled(partial(store.check, keys)):
                for key in keys:
                    store.set(f"admitted/{store.get(key).decode()}", call)
                return dist.PrefixStore(call, store)
            if absent := [rank for rank, key in enumerate(keys, 1) if not store.check([key])]:
                self._note_wait(f"rank {', '.join(map(str, absent))}", _SAME_JOB)

    def _answer(self, open_store: Callable[[], dist.Store]) -> dist.Store:
        name = uuid.uuid4().hex
        while True:
            try:
                store = dist.PrefixStore(self._job, open_store())
                store.set_timeout(timedelta(seconds=self._round_seconds))
                if call := self._admission(store, name):
                    return dist.PrefixStore(call, store)
                cause = f"It hasn't heard from all the ranks of this job. {_SAME_JOB}"
            except (OSError, RuntimeError) as error:
                cause = str(error).partition("\n")[0]
                time.sleep(self._round_seconds / 20)
            self._note_wait("rank 0", cause)

    def _admission(self, store: dist.Store, name: str) -> str | None:
        """Answer rank 0's calls for one round. Gives the call that all have answered, if any."""
        answered = set()

        def is_admitted() -> bool:
            if store.check(["call"]) and (call := store.get("call").decode()) not in answered:
                store.set(f"{call}/here/{self._rank}", name)
                answered.add(call)
            return store.check([f"admitted/{name}"])

        return store.get(f"admitted/{name}").decode() if self._polled(is_admitted) else None

    def _polled(self, is_done: Callable[[], bool]) -> bool:
        end = time.monotonic() + self._round_seconds
        while not (done := is_done()) and time.monotonic() < end:
            time.sleep(self._round_seconds / 100)
        return done

    def _note_wait(self, awaited: str, cause: str) -> None:
        """Says once what a long wait is for, and ends it at the time-out."""
        seconds = time.monotonic() - self._began
        if seconds > self._timeout.total_seconds():
            raise LaunchError(
                f"waited {seconds:.0f} s (distributed.timeout_minutes) for {awaited}. {cause}"
            )
        if seconds > _QUIET_SECONDS and not self._has_spoken:
            _log.warning("Waiting for %s. %s", awaited, cause)
            self._has_spoken = True
