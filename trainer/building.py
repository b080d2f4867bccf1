"""Calls the stages for the parts of a run, and checks what they return."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, ClassVar

from torch import nn
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer

from trainer import setting_up
from trainer.distributed.replicas import Replicas
from trainer.engine.algorithms import StandIns, build_algorithms
from trainer.engine.data_spec import as_plain_data
from trainer.engine.evaluation import Evaluator
from trainer.engine.events import Events
from trainer.engine.fingerprint import fingerprint
from trainer.engine.gradients import Gradients
from trainer.engine.optimizers import Rates, adopt, needs_closure, optimizers_in
from trainer.engine.precision import resolve_precision
from trainer.engine.seeding import derive_seed, seed_generators
from trainer.engine.splits import load_splits
from trainer.engine.stateful import find_stateful, is_stateful
from trainer.errors import TrainingError
from trainer.opts.component import Experiment
from trainer.opts.frozen import freeze
from trainer.opts.settings import Settings, SpeedPlan
from trainer.pieces import Pieces
from trainer.speed.notes import Notes
from trainer.speed.start_up import put_off_importing_dynamo
from trainer.speed.tuner import Tuner
from trainer.store.attributes import Attributes, stages_attributes
from trainer.store.changes import notes_on_resuming
from trainer.store.journal import Journal
from trainer.store.keeper import Keeper
from trainer.store.metric_log import MetricLog
from trainer.store.names import named_like
from trainer.store.run_folder import Claim, RunFolder
from trainer.store.saving import Saving
from trainer.store.weights import load_weights, read_weights

_log = logging.getLogger("modmap")


class Building(Pieces):
    """The steps of set-up, in the order in which `BaseTrainer` takes them."""

    # The core declares each of its attributes: any other is a stage's, and is checkpointed.
    _experiment: ClassVar[Experiment]
    _settings: Settings
    _plan: SpeedPlan
    _notes: Notes
    _tuner: Tuner
    _cleanup: ExitStack
    _algorithms: dict[str, Any]
    _callbacks: list[Any]
    #: None where the run is counted in epochs.
    _last_step: int | None
    _strategy: Replicas
    _precision: str
    _evaluator: Evaluator
    _stand_ins: StandIns
    _train_forward: Callable[[Any], Any]
    _test_forward: Callable[[Any], Any]
    _rates: Rates
    _saving: Saving

    def _load_data(self, folder: RunFolder, claim: Claim) -> dict[str, Any]:
        self.global_batch_size = claim.opts["epoch_iter"]["global_batch_size"]
        self.opts = freeze(claim.opts)
        self.data_spec = claim.earlier and claim.earlier.data_spec
        splits = load_splits(self.get_input_dataset, self._settings.input.val, self._seed)
        checksums = {k: fingerprint(v) for k, v in splits.items()} if self.rank == 0 else {}
        self.data_spec = as_plain_data(
            self.get_model_input_fun(splits["train"]), "get_model_input_fun"
        )
        self._ranks.from_first(lambda: folder.check_data(claim, self.data_spec, checksums))
        return splits

    def _make_listeners(self, watchers: Sequence[Any]) -> None:
        seed_generators(derive_seed(self._seed, "listeners"), self.device)
        components = self._experiment.components
        self._algorithms = build_algorithms(components["algorithm"])
        self._callbacks = [each.build() for each in components["callback"]]
        self._events = Events(self, [*self._algorithms.values()], [*self._callbacks, *watchers])

    def _make_feeds(self, splits: dict[str, Any]) -> None:
        settings = self._settings
        dealer = setting_up.make_dealer(self, settings, self._experiment.whole_batch)
        parts = dealer, self._ranks, settings, self._plan, self._notes
        self._feeds = setting_up.make_feeds(self, splits, *parts)

    def _set_length(self) -> None:
        wanted = self._settings.epoch_iter
        self.steps_per_epoch = per_epoch = self._feeds["train"].steps_per_epoch
        planned = wanted.num_steps or (per_epoch and per_epoch * wanted.num_epochs)
        self._total_steps = self._events.send("on_length", planned)
        self.length_scale = self._total_steps / planned if planned else 1.0
        # Epochs are counted where they can be, since a stream's length may be only an estimate.
        self._last_step = self._total_steps if self._total_steps != planned else wanted.num_steps

    def _make_model(self, weights: Path | None, are_final: bool = False) -> nn.Module:
        seed_generators(self._seed, self.device)
        model = self.init_model()
        if not isinstance(model, nn.Module):
            raise TrainingError(f"init_model must return an nn.Module, not {type(model).__name__}")
        # Weights may be those of the plain model, or of the one that algorithms make of it.
        state = {} if weights is None else read_weights(weights)
        are_plain = not are_final and weights is not None and _fits(state, model)
        if weights is not None and are_plain:
            load_weights(model, state, weights)
        model = self._events.send("on_model", model)
        if weights is not None and not are_plain:
            load_weights(model, state, weights)
        return model.to(self.device)

    def _make_engine(self) -> None:
        settings, model, ranks = self._settings, self.model, self._ranks
        setting_up.warn_if_in_eval_mode(model)
        self._strategy = setting_up.distribute(model, ranks, settings.distributed, self.device)
        setting_up.tell_of_split_batch_norm(model, self._feeds["train"].dealer)
        self._precision = resolve_precision(settings.runtime.precision, self.device)
        in_lockstep = self._feeds["train"].dealer.in_lockstep
        self._gradients = Gradients(self._strategy, self._precision, self.device, in_lockstep)
        meters = self._experiment.components["meter"]
        self._evaluator = Evaluator(model, self._gradients, meters, ranks)
        self._stand_ins = StandIns(model, self._events)

    def _make_forward_passes(self) -> None:
        self._test_forward = self._train_forward = self._built_forward(is_train=True)
        if len(self._feeds) > 1:
            self._test_forward = self._built_forward(is_train=False)

    def _built_forward(self, is_train: bool) -> Callable[[Any], Any]:
        forward = self.gen_forward_pass_builder_fun(self.model, is_train)
        return _function(forward, "gen_forward_pass_builder_fun", "forward(batch)")

    def _make_update(self) -> None:
        if self._plan.fused_optimizer:
            put_off_importing_dynamo()
        self.optimizer = self.gen_optimizer_fun(self.model)
        if self.optimizer is None and not hasattr(self.gen_optimizer_fun, "is_placeholder"):
            raise TrainingError("gen_optimizer_fun must return the optimizer; it returned None")
        optimizers = optimizers_in(self.optimizer)
        self._rates = Rates(optimizers)
        self._gradients.may_repeat |= any(map(needs_closure, optimizers.values()))
        self._gradients.may_repeat |= any(
            hasattr(a, "on_gradients") for a in self._algorithms.values()
        )
        update = self.gen_param_update_builder_fun(self.model, self.optimizer)
        self._update = _function(update, "gen_param_update_builder_fun", "update(step)")

    def _track_state(self) -> list[Optimizer]:
        """Find all that a checkpoint must hold. Gives the optimizers among it."""
        roots = {
            "speed": self._tuner,
            "optimizer": self.optimizer,
            "update": self._update,
            "forward": self._train_forward,
            "test_forward": self._test_forward,
            "loss_scale": self._gradients.loss_scale,
            "input": self._feeds["train"].stateful,
            **{f"{split}_builder": feed.builder for split, feed in self._feeds.items()},
            **{f"algorithms.{name}": each for name, each in self._algorithms.items()},
            **_by_class(self._callbacks),
            "attributes": Attributes(self, self.model),
            # Such as a scheduler that one stage left there for another's hook.
            **{
                f"self.{name}": value
                for name, value in stages_attributes(self).items()
                if is_stateful(value) or isinstance(value, dict | list | tuple)
            },
        }
        objects = find_stateful(roots, ignored=[self, *self.model.modules(), *self.state.values()])
        keeper = Keeper(self.model, objects, self.state, self._at, self._ranks, self.device)
        self._saving = Saving(keeper, self.folder, self._settings.output)
        self._cleanup.callback(self._saving.writer.close)
        held = (*objects.values(), *self.state.values())
        optimizers = [each for each in held if isinstance(each, Optimizer)]
        for optimizer in optimizers:
            adopt(optimizer, self.model)
        return optimizers

    def _resume(self, folder: RunFolder, claim: Claim) -> None:
        """Load the newest checkpoint, if there is one, and open the log where it left off."""
        mark, sources = self._saving.resume(), self._experiment.source_checksums
        start = setting_up.describe_start(
            self, self._settings, self.step, self._total_steps, self._precision, self._plan, sources
        )
        self._ranks.from_first(lambda: folder.begin(claim, start))
        log = None
        self._tuner.start(self.step)
        if self.rank == 0:
            self._notes.keep_in(self.folder)
            log = self._cleanup.enter_context(closing(MetricLog(self.folder, mark)))
        self._journal = Journal(log, self._at, self._gradients.health, self._events, self._ranks)
        self._journal.resume(mark)
        if claim.earlier is None:
            return
        _log.info("Resuming from step %d.", self.step)
        before = claim.earlier.starts[-1]
        for note in notes_on_resuming(start, before, claim.length_changes, self._at.uses_length):
            self._journal.note(note)


def _fits(state: dict[str, Any], model: nn.Module) -> bool:
    """Whether the model has a place of the right shape for each of the weights."""
    own = model.state_dict()
    return all(
        name in own and (is_lazy(own[name]) or _shape(own[name]) == _shape(value))
        for name, value in named_like(own, state).items()
    )


def _shape(value: Any) -> Any:
    return getattr(value, "shape", None)  # A module's extra state needn't be a tensor.


def _by_class(callbacks: list[Any]) -> dict[str, Any]:
    """Not by place in the list, which changes when a logger is added to a resumed run."""
    names = [type(callback).__name__ for callback in callbacks]
    return {
        f"callbacks.{name}.{names[:position].count(name)}": callbacks[position]
        for position, name in enumerate(names)
    }


def _function(returned: Any, stage: str, wanted: str) -> Callable[[Any], Any]:
    if not callable(returned):
        got = type(returned).__name__
        raise TrainingError(f"{stage} must return the function {wanted}, not {got}")
    return returned
