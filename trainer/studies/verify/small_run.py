"""Goes on top of an assembled trainer, and keeps its run small and to itself."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from trainer.base import BaseTrainer
from trainer.engine.events import Events
from trainer.opts.frozen import freeze
from trainer.store.run_folder import Claim, RunFolder
from trainer.studies.verify.held import held_values, users_modules
from trainer.studies.verify.short_feeds import shorten
from trainer.studies.verify.tape import Tape

#: The batches in an epoch, and in an evaluation, of a large data set.
BATCHES = 3


@dataclass
class Setting:
    """How one run is to be made."""

    steps: int
    tape: Tape = field(default_factory=Tape)
    #: Whether dropout and batch mixing are off, and BatchNorm frozen.
    is_calm: bool = False
    drops_mixing: bool = False
    #: Whether the schedule keeps the real run's length, of which these are the first steps.
    keeps_length: bool = False
    #: Whether the real run's length is given in epochs, and not in steps.
    is_in_epochs: bool = False
    #: Whether the output stage and the callbacks that only watch are left on.
    keeps_outputs: bool = False
    #: The splits and the data_spec, if they needn't be loaded again.
    data: tuple[dict[str, Any], Any] | None = None
    #: Where its gradients are left for other runs, and where it takes another's from.
    leads: Path | None = None
    follows: Path | None = None
    stop_at: int | None = None
    #: In place of the opts' `runtime.speed`.
    speed: Any = None


class SmallRun(BaseTrainer):
    _setting: Setting
    _splits: dict[str, Any]
    #: What the stages held before and after loading the data.
    _around_loading: tuple[dict[str, str], dict[str, str]]

    def _take(self, setting: Setting) -> None:
        self._setting = setting
        if setting.speed is not None:
            runtime = replace(self._settings.runtime, speed=setting.speed)
            self._settings = replace(self._settings, runtime=runtime)

    def _held(self, splits: dict[str, Any]) -> dict[str, str]:
        return held_values(self, users_modules(self), splits)

    def _make_listeners(self, watchers: Sequence[Any]) -> None:
        super()._make_listeners(watchers)
        if not self._setting.keeps_outputs:
            self._callbacks = [c for c in self._callbacks if not getattr(c, "only_watches", False)]
        if self._setting.drops_mixing:
            algorithms = self._algorithms.items()
            self._algorithms = {k: v for k, v in algorithms if not hasattr(v, "on_batch")}
        self._events = Events(self, [*self._algorithms.values()], self._callbacks)

    def _load_data(self, folder: RunFolder, claim: Claim) -> dict[str, Any]:
        if self._setting.data is None:
            before = self._held({})
            self._splits = super()._load_data(folder, claim)
            self._around_loading = before, self._held(self._splits)
            return self._splits
        self.global_batch_size = claim.opts["epoch_iter"]["global_batch_size"]
        self.opts, (self._splits, self.data_spec) = freeze(claim.opts), self._setting.data
        self._ranks.from_first(lambda: folder.check_data(claim, self.data_spec, {}))
        return self._splits

    def _set_length(self) -> None:
        steps = self._setting.steps
        is_open_ended = self._setting.is_in_epochs and self._feeds["train"].steps_per_epoch is None
        if is_open_ended:  # A stage that needs the length must refuse, as in the real run.
            in_epochs = replace(self._settings.epoch_iter, num_steps=None)
            self._settings = replace(self._settings, epoch_iter=in_epochs)
        super()._set_length()
        if not (self._setting.keeps_length or is_open_ended):  # An algorithm may have scaled it.
            self._total_steps = steps = max(steps, min(self._total_steps or 0, 2 * steps))
        self._last_step = steps

    def check_output(self) -> None:
        if self._setting.keeps_outputs:
            super().check_output()

    def assembleAllOutputs(self) -> dict[str, Any]:
        return super().assembleAllOutputs() if self._setting.keeps_outputs else {}

    def _make_feeds(self, splits: dict[str, Any]) -> None:
        super()._make_feeds(splits)
        for split, feed in self._feeds.items():
            shorten(feed, BATCHES * self.global_batch_size, split == "train")

    def fun_conclude_operator(self) -> None:
        if self._setting.keeps_outputs:
            super().fun_conclude_operator()
