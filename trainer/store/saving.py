"""When a run is checkpointed, and how it gets back to its last or best checkpoint."""

import math
import time
from pathlib import Path
from typing import Any

from trainer.errors import CheckpointError, OptsError, TrainingError, suggest
from trainer.opts.settings import OutputSettings
from trainer.store.checkpoint import Checkpoint, DamagedError, verify
from trainer.store.codec import Encoder
from trainer.store.finite import find_broken
from trainer.store.keeper import Keeper
from trainer.store.shelf import Shelf
from trainer.store.writer import Writer


class Saving:
    def __init__(self, keeper: Keeper, folder: Path, settings: OutputSettings) -> None:
        self.keeper, self._settings, self._shelf = keeper, settings, Shelf(folder)
        self._at, self._ranks = keeper.at, keeper.ranks
        self.writer = Writer(self._shelf, settings.keep_checkpoints, keeper.ranks)
        #: The step of the newest checkpoint, and whether another has been asked for.
        self.saved_step: int | None = None
        self.is_requested = False
        #: What the model was built with is meant, such as a forbidden transition's -inf.
        self._broken_on_purpose = find_broken(keeper.model)
        self._restart_clock()

    def resume(self) -> Any:
        """Load the newest sound checkpoint, if there is any. Gives the log's mark."""
        newest = self._ranks.from_first(self._shelf.take_newest)
        if newest is None:
            return None
        mark = self.keeper.restore(Checkpoint(newest))
        self.saved_step = self._at.step
        return mark

    def is_wanted_here(self) -> bool:
        """By this rank's own clock and stages, so the ranks have yet to agree on it."""
        return self.is_requested or time.monotonic() >= self._deadline or self.writer.has_failed()

    def is_scheduled(self) -> bool:
        every, step = self._settings.checkpoint_every_steps, self._at.step
        return every is not None and step % every == 0 and step != self.saved_step

    def save(self, log_mark: Any) -> None:
        self.check_weights()
        parts = self.keeper.parts(log_mark)
        self.writer.save(self._at.step, parts, {"best_step": self._at.best_step})
        self.saved_step, self.is_requested = self._at.step, False
        self._restart_clock()

    def skip(self) -> None:
        """An override declined to save, so don't ask again at every step."""
        if self._at.best_step == self._at.step:
            raise OptsError("output.best keeps the best weights in a checkpoint, and none is saved")
        self.is_requested = False
        self._restart_clock()

    def rehearse(self) -> None:
        """Find state that can't be saved now, rather than when there is work to lose."""
        for part in self.keeper.parts(None).values():
            Encoder().encode(part)

    def check_weights(self) -> None:
        own = find_broken(self.keeper.model) - self._broken_on_purpose
        if faults := set().union(*self._ranks.everyones(own)):
            raise TrainingError(
                f"the weights are no longer finite after step {self._at.step - 1} (counted from "
                f"0), so they weren't saved: {min(faults)}. Lower the learning rate."
            )

    def note_evaluation(self) -> None:
        """Ask for a checkpoint if the latest metrics are the best so far."""
        best, at = self._settings.best, self._at
        if best is None:
            return
        if best.metric not in at.metrics:
            hint = suggest(best.metric, at.metrics, "Metrics")
            raise OptsError(f"output.best.metric: the run has no metric {best.metric!r}. {hint}")
        sign = 1 if best.mode == "min" else -1
        so_far = math.inf if at.best_step is None else sign * at.best_metrics[best.metric]
        if sign * at.metrics[best.metric] < so_far:
            at.best_step, at.best_metrics, self.is_requested = at.step, dict(at.metrics), True

    def load_best(self) -> None:
        at = self._at
        if at.best_step in (None, at.step):
            return
        assert at.best_step is not None
        folder = self._shelf.path(at.best_step)
        try:
            self._ranks.from_first(lambda: verify(folder))
        except DamagedError as error:
            raise CheckpointError(
                f"the best weights are lost: {error}. Restore {folder.name} from a copy. The last "
                f"weights are in {self._shelf.path(at.step)}."
            ) from None
        self.keeper.restore_weights(Checkpoint(folder))
        at.metrics |= {k: v for k, v in at.best_metrics.items() if k.startswith(("val_", "test_"))}

    def _restart_clock(self) -> None:
        minutes = self._settings.checkpoint_every_minutes
        self._deadline = math.inf if minutes is None else time.monotonic() + 60 * minutes
