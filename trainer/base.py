"""The base trainer: set-up, the loop and the conclusion, in the order in which they happen."""

import copy
import logging
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from trainer import setting_up
from trainer.distributed.layout import Layout, find_layout
from trainer.distributed.shards import whole_on_first_rank
from trainer.engine.data_spec import as_plain_data
from trainer.engine.dealing import Share
from trainer.engine.effort import Stopwatch
from trainer.engine.position import Position
from trainer.engine.seeding import derive_seed, save_random_state, seed_generators
from trainer.engine.signals import StopSignal
from trainer.errors import DataError, OptsError, RunStopped, TrainingError
from trainer.finished import FinishedRun
from trainer.planning import STEP_METHODS
from trainer.stages import placeholder
from trainer.store.files import strict_json
from trainer.store.run_folder import Claim, RunFolder
from trainer.store.timing import TimingLog
from trainer.store.weights import write_weights

_log = logging.getLogger("modmap")


class BaseTrainer(FinishedRun):
    """Stages say what is trained; this class and the engine see that it is trained exactly."""

    _first_state: dict[Any, Any]
    #: What this rank has heard, and the signal on which the ranks have agreed.
    _signal: StopSignal
    _stop_signal: int
    _is_paused = _is_state_whole = False

    def __init__(self, opts: Any = None) -> None:
        if not hasattr(self, "_experiment"):
            raise OptsError("assemble the class first: constructTrainerClass(BaseTrainer, opts)")
        if opts is not None:
            self._experiment.check_same(opts)
        self._settings = self._experiment.settings
        self._seed, self.folder = self._settings.seed, Path(self._settings.output.folder)
        self._at, self._state, self.data_spec = Position(), {}, None
        self._first_state = {}

    def run(
        self,
        *,
        fresh: bool = False,
        accept_changed_code: bool = False,
        watchers: Sequence[Any] = (),
    ) -> dict[str, Any]:
        """Train, or go on from the run folder's checkpoint, and give the result.

        `fresh` moves an earlier run aside. `watchers` are callbacks that aren't part of the opts.
        """
        self._experiment.activate_imports()
        self._forget_last_run()
        layout = find_layout(self._settings.distributed)
        self.device = layout.device
        if layout.needs_launch:
            flags = {"fresh": fresh, "accept_changed_code": accept_changed_code}
            job = self._experiment.pack(self, {**flags, "watchers": watchers})
            return self._finished_elsewhere(setting_up.launch_ranks(job, layout, self._settings))
        with ExitStack() as self._cleanup:
            enter, began = self._cleanup.enter_context, time.monotonic()
            self._ranks = ranks = enter(setting_up.meeting_the_ranks(self, layout, self._settings))
            self._cleanup.callback(save_random_state(self.device))  # The caller's is left alone.
            folder = RunFolder(self.folder)
            self._cleanup.callback(folder.release)
            claim = setting_up.claim_folder(
                folder, self._experiment, ranks, fresh, accept_changed_code
            )
            timing = enter(TimingLog(len(claim.earlier.starts) if claim.earlier else 0, began))
            self._make_listeners([*watchers, timing])
            splits = self._load_data(folder, claim)
            if claim.result is not None:
                _log.warning(
                    "The run in %s is finished. To train again, give --fresh.", self.folder
                )
                return self._finished_elsewhere(claim.result)
            self._set_up(splits, layout, claim)
            self._resume(folder, claim)
            enter(self._signal.listening())
            self._events.send("on_start")
            self._train()
            result = self._conclude()
            ranks.from_first(lambda: folder.finish(result, time.monotonic() - began))
            self._events.send("on_end", result)
            return result

    # The methods that a model module or an override may replace.

    def run_training_net(self, batches: list[Any]) -> None:
        """One whole step over this rank's micro-batches."""
        if batches is not self._share.batches or not self._step_by_graph():
            self.compute_gradients(batches)
            self.update_parameters()

    def run_testing_net(self, split: str) -> dict[str, Any] | None:
        """The metrics of "val" or "test", by their names in the log."""
        if split not in self._feeds:
            return None
        feed = self._feeds[split]
        with self._stand_ins.in_place():
            return self._evaluator.score(split, feed, self._test_forward, self._check_in)

    def checkpoint(self) -> None:
        """Save all that is needed to go on. A stage's call takes effect when the step ends."""
        if not self._is_state_whole:
            self._saving.is_requested = True
            return
        self._gradients.health.check()
        self._saving.save(self._journal.mark(self._rates.last))

    def export_model(self) -> None:
        """Write the final weights. Every rank calls this."""
        state = whole_on_first_rank(self.model.state_dict(), self.rank)
        self._ranks.from_first(lambda: write_weights(self.folder, state))

    @placeholder
    def assembleAllOutputs(self) -> dict[str, Any]:
        """The result. Every rank calls this, and rank 0's is kept."""
        best = {} if self._at.best_step is None else {"best_step": self._at.best_step}
        return {"step": self.step, "metrics": self.metrics, **best}

    # Set-up.

    def _forget_last_run(self) -> None:
        if self._at != Position() or "model" in vars(self):
            self._at, self._state = Position(), self._first_state
        self._first_state = copy.deepcopy(self._state)
        vars(self).pop("model", None)
        self._stopwatch = Stopwatch()
        self._signal, self._stop_signal, self._wants_stop = StopSignal(), 0, False
        self._is_paused = self._is_state_whole = self._is_finished_elsewhere = False

    def _set_up(self, splits: dict[str, Any], layout: Layout, claim: Claim) -> None:
        self._choose_plan(layout, set(filter(self._is_replaced, STEP_METHODS)))
        self._make_feeds(splits)
        self._set_length()
        self.model = self._make_model(None if claim.earlier else self._settings.model.init_from)
        self._make_engine()
        self._make_forward_passes()
        self._make_update()
        self._make_tuner()
        self._events.send("on_setup")
        self._cleanup.callback(self._events.send, "on_close")
        self._apply_plan(self._track_state())
        self.check_output()

    def _is_replaced(self, name: str) -> bool:
        return getattr(type(self), name) is not getattr(BaseTrainer, name)

    # The loop.

    def _train(self) -> None:
        at = self._at
        if at.is_evaluation_due:
            self._pause()
        while not self._is_done():
            if not at.is_epoch_open:
                self._call_hook("fun_per_epoch_b4RunNet", at.epoch)
                at.is_epoch_open = True
            with closing(self._feeds["train"].epoch(at.epoch, at.epoch_iter)) as shares:
                for share in self._stopwatch.timing(shares):
                    self._take_step(share)
                    if share.is_last:
                        break
                    self._pause()
                    if self._is_done():
                        return
            if at.epoch_iter == 0:
                raise DataError(f"the train split gave no batch in epoch {at.epoch}")
            self._call_hook("fun_per_epoch_aftRunNet", at.epoch)
            at.epoch, at.epoch_iter, at.is_epoch_open = at.epoch + 1, 0, False
            at.is_evaluation_due |= self._settings.epoch_iter.num_train_iteration_per_test is None
            self._pause()

    def _take_step(self, share: Share) -> None:
        at, self._share, self._passes = self._at, share, 0
        self._journal.begin_step()
        if self._has_step_hooks:
            self._call_hook("fun_per_iter_b4RunNet", at.epoch, at.epoch_iter)
        self.run_training_net(share.batches)
        if self._passes == 0 and self.world_size > 1:
            raise TrainingError(
                "run_training_net must use self.compute_gradients, which syncs ranks"
            )
        if at.step == 0 and self._algorithms:
            self._events.refuse_bypassed_algorithms(had_batches=bool(share.batches))
        self._strategy.share_buffers()
        at.step, at.epoch_iter = at.step + 1, at.epoch_iter + 1
        self.fun_per_iter_aftRunNet(at.epoch, at.epoch_iter - 1)
        self._stopwatch.end_step()
        self._tuner.end_step(at.step)
        self._events.send("on_step")
        every = self._settings.epoch_iter.num_train_iteration_per_test
        at.is_evaluation_due = every is not None and at.step % every == 0

    def _call_hook(self, name: str, *place: int) -> None:
        seed_generators(derive_seed(self._seed, name, *place), self.device)
        getattr(self, name)(*place)
        self._gradients.parameters = list(self.model.parameters())  # It may have added some.

    def _pause(self) -> None:
        """Between steps, the only place where the state is whole: log, evaluate, save, stop."""
        self._is_paused = True
        self._agree()
        while self._log_and_evaluate():
            self._agree()  # A callback may have asked to stop, and then more is due.
        saving, step = self._saving, self._at.step
        if self._stop_signal or saving.is_requested or saving.is_scheduled() or self._is_done():
            self._is_state_whole = True
            self.checkpoint()
            self._is_state_whole = False
            if saving.saved_step != step:
                saving.skip()
        elif step == 1 and not self._is_replaced("checkpoint"):
            saving.rehearse()
        self._is_paused = False
        if self._stop_signal:
            raise self._stopped()

    def _agree(self) -> None:
        """Pool what only some ranks may know."""
        number, wants_stop, wants_checkpoint = self._ranks.largest(
            [self._signal.number, self._wants_stop, self._saving.is_wanted_here()]
        )
        self._stop_signal, self._saving.is_requested = number, bool(wants_checkpoint)
        self._at.is_stop_requested |= bool(wants_stop)

    def _log_and_evaluate(self) -> bool:
        """Whether anything was due."""
        at, journal = self._at, self._journal
        at.is_evaluation_due = (
            at.is_evaluation_due or self._is_done()
        ) and at.evaluated_step != at.step
        is_log_step = at.step % self._settings.output.log_every_steps == 0
        is_notable = at.is_evaluation_due or self._gradients.health.empty_steps
        if journal.has_unlogged_step and (is_log_step or is_notable):
            journal.log_step(self._rates.last)
            return True
        if at.is_evaluation_due and not self._stop_signal:
            with suppress(RunStopped):  # It is still due when the run is resumed.
                self._evaluate("val" if "val" in self._feeds else "test")
                at.is_evaluation_due, at.evaluated_step = False, at.step
                self._saving.note_evaluation()
                return True
        return False

    def _evaluate(self, split: str) -> None:
        seed_generators(derive_seed(self._seed, "evaluation", self.step), self.device)
        with self._stand_ins.in_place():  # For an override's own evaluation too.
            metrics = self.run_testing_net(split)
        if metrics:
            self._journal.log_evaluation(as_plain_data(metrics, "run_testing_net"))
        self._feeds["train"].reclaim_from(self._feeds.get(split))

    def _check_in(self) -> None:
        """Lets a signal cut a long evaluation short."""
        if self._is_paused:
            self._agree()
            if self._stop_signal:
                raise self._stopped()

    def _is_done(self) -> bool:
        at, last = self._at, self._last_step
        is_over = (
            at.epoch >= self._settings.epoch_iter.num_epochs if last is None else at.step >= last
        )
        return is_over or at.is_stop_requested

    def _stopped(self) -> RunStopped:
        self._saving.writer.wait()
        self._ranks.total([0])  # No rank may leave, and get the others killed, before this.
        stopped = f"Stopped by {signal.Signals(self._stop_signal).name} at step {self.step}"
        if self._saving.saved_step != self.step:
            return RunStopped(f"{stopped}, with no checkpoint.", is_saved=False)
        return RunStopped(f"{stopped}, with a checkpoint saved. The same command goes on from it.")

    # The conclusion.

    def _conclude(self) -> dict[str, Any]:
        self._saving.writer.wait()
        self._saving.load_best()
        self._stand_ins.put_in()
        self._saving.check_weights()
        self._is_paused = True
        if "val" in self._feeds:
            self._evaluate("test")
        self._techniques.close()  # An exporter must see the model as its author made it.
        self.export_model()
        seed_generators(derive_seed(self._seed, "conclusion"), self.device)
        self.fun_conclude_operator()
        own = self.assembleAllOutputs()
        return self._ranks.from_first(lambda: strict_json(as_plain_data(own, "assembleAllOutputs")))
