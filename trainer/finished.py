"""A run that this process didn't train, rebuilt from its folder to be scored or used."""

import copy
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from trainer import setting_up
from trainer.distributed.layout import Layout
from trainer.distributed.ranks import Ranks
from trainer.distributed.replicas import Replicas
from trainer.engine.algorithms import StandIns, build_algorithms
from trainer.engine.dealing import Dealer
from trainer.engine.evaluation import Evaluator
from trainer.engine.events import Events
from trainer.engine.gradients import Gradients
from trainer.engine.precision import resolve_precision, widened
from trainer.engine.seeding import derive_seed, random_state_kept, seed_generators
from trainer.engine.splits import checked
from trainer.errors import TrainingError
from trainer.planning import Planning
from trainer.speed.notes import Notes
from trainer.speed.plan import applied, choose_plan
from trainer.store.record import Record, read_record


class FinishedRun(Planning):
    _is_finished_elsewhere = False
    #: The most samples that one rank took at once in training.
    _batch_size: int

    @functools.cached_property
    def model(self) -> nn.Module:  # type: ignore[override]
        """Set-up assigns it. After a run that other processes did, it is built on first use."""
        if not self._is_finished_elsewhere:
            raise AttributeError("self.model is there only once init_model has returned")
        return self._saved_model()

    @functools.cached_property
    def _record(self) -> Record:
        return read_record(self.folder)

    def predict_dataset(self, dataset: Any) -> Tensor:
        """The forward pass's `prediction` for each sample, in order. For `make_predictions`."""
        feed = self._feed_for(checked(dataset, "predicted"))
        predictions = []
        for outputs in self._evaluator.outputs(feed, self._test_forward):
            if not isinstance(prediction := outputs.get("prediction"), Tensor):
                raise TrainingError(
                    f'the forward pass must return a tensor as "prediction"; it returned only '
                    f"{', '.join(outputs)}"
                )
            predictions.append(widened(prediction).cpu())
        return torch.cat(predictions)

    def _finished_elsewhere(self, result: dict[str, Any]) -> dict[str, Any]:
        self._is_finished_elsewhere = True
        vars(self).pop("_record", None)
        if isinstance(result, dict) and {"step", "metrics"} <= result.keys():
            self._at.step, self._at.metrics = result["step"], copy.copy(result["metrics"])
        return result

    def _recall(self) -> None:
        """Stages see the `self` that they saw in training, and the data isn't needed."""
        record = self._record
        self.data_spec, self.rank, self.world_size = record.data_spec, 0, 1
        self.global_batch_size = record.opts["epoch_iter"]["global_batch_size"]
        start = record.starts[-1] if record.starts else {}
        self._total_steps = start.get("total_steps")
        self.steps_per_epoch = start.get("steps_per_epoch")
        wanted, ranks = self._settings.epoch_iter, start.get("layout", {}).get("ranks", 1)
        self._batch_size = wanted.batch_per_device or -(-(wanted.global_batch_size or 1) // ranks)

    def _saved_model(self) -> nn.Module:
        self._recall()
        # Or an init_model that looks for `model` would recurse.
        self._is_finished_elsewhere = False
        with random_state_kept(self.device):
            algorithms = build_algorithms(self._experiment.components["algorithm"])
            self._events = Events(self, [*algorithms.values()], [])
            return self._make_model(self.folder, are_final=True).eval()

    @contextmanager
    def _in_use(self, is_plain: bool = False) -> Iterator[None]:
        """With the saved model, ready to evaluate here. `is_plain`: no plan, nor forward pass."""
        with random_state_kept(self.device):
            self.model, self._ranks = self._saved_model(), Ranks()
            precision = resolve_precision(self._settings.runtime.precision, self.device)
            strategy = Replicas(self.model, self._ranks)
            self._gradients = Gradients(strategy, precision, self.device, in_lockstep=False)
            meters = self._experiment.components["meter"]
            self._evaluator = Evaluator(self.model, self._gradients, meters, self._ranks)
            # The saved weights are what the algorithms wanted evaluated.
            self._stand_ins = StandIns(self.model, Events(self, [], []))
            self._plan = choose_plan(self._settings, Layout(self.device), is_off=is_plain)
            self._feeds = {}
            if not is_plain:
                self._test_forward = self._built_forward(is_train=False)
            seed_generators(derive_seed(self._seed, "use"), self.device)
            with applied(self._plan, self.model, [], Notes()):
                yield

    def _feed_for(self, dataset: Any, keeps_order: bool = True) -> Any:
        # A loss that couples samples must see the batches that it saw in training.
        size = self.global_batch_size if self._experiment.whole_batch else self._batch_size
        dealer = Dealer(size if keeps_order else max(size, self.global_batch_size), size)
        return setting_up.make_feed(
            self, "test", dataset, dealer, self._ranks, self._settings, self._plan
        )
