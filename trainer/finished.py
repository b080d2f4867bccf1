"""The model of a run that this process didn't train, rebuilt from the run folder."""

import copy
import functools
from typing import Any

from torch import nn

from trainer.building import Building
from trainer.engine.algorithms import build_algorithms
from trainer.engine.events import Events
from trainer.engine.seeding import save_random_state
from trainer.store.record import read_record


class FinishedRun(Building):
    _is_finished_elsewhere = False

    @functools.cached_property
    def model(self) -> nn.Module:  # type: ignore[override]
        """Set-up assigns it. After a run that other processes did, it is built on first use."""
        if not self._is_finished_elsewhere:
            raise AttributeError("self.model is there only once init_model has returned")
        return self._saved_model()

    def _finished_elsewhere(self, result: dict[str, Any]) -> dict[str, Any]:
        self._is_finished_elsewhere = True
        if isinstance(result, dict) and {"step", "metrics"} <= result.keys():
            self._at.step, self._at.metrics = result["step"], copy.copy(result["metrics"])
        return result

    def _saved_model(self) -> nn.Module:
        """`init_model` sees the `self` that it saw in training, and the data isn't needed."""
        record = read_record(self.folder)
        self.data_spec, self.rank, self.world_size = record.data_spec, 0, 1
        self.global_batch_size = record.opts["epoch_iter"]["global_batch_size"]
        start = record.starts[-1] if record.starts else {}
        self._total_steps = start.get("total_steps")
        self.steps_per_epoch = start.get("steps_per_epoch")
        # Or an init_model that looks for `model` would recurse.
        self._is_finished_elsewhere = False
        restore_random = save_random_state(self.device)
        try:
            algorithms = build_algorithms(self._experiment.components["algorithm"])
            self._events = Events(self, [*algorithms.values()], [])
            return self._make_model(self.folder, are_final=True).eval()
        finally:
            restore_random()
