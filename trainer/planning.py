"""Ties the speed plan to a run: tells it what these stages allow, and hands it the step."""

from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

from torch.optim import Optimizer

from trainer.building import Building
from trainer.distributed.layout import Layout
from trainer.engine.optimizers import Updater, optimizers_in
from trainer.opts.settings import SpeedPlan
from trainer.speed import fused
from trainer.speed.choosing import Situation
from trainer.speed.notes import Notes
from trainer.speed.plan import applied, choose_plan
from trainer.speed.remembering import machine
from trainer.speed.step_graph import Order, OrderTaker, StepGraph
from trainer.speed.tuner import Tuner

_AROUND_FORWARD = ("on_batch", "on_loss")
_HOOKS = {"fun_per_iter_b4RunNet", "fun_per_iter_aftRunNet"}
_PIECES = {"compute_gradients", "update_parameters", "clip_gradients", "step_optimizer"}
#: The methods that may be called in each step.
STEP_METHODS = {"run_training_net", *_HOOKS, *_PIECES}
#: These change no bit, so a resume keeps its choice whatever becomes of them.
_NO_WORKERS: dict[str, Any] = {"num_workers": 0, "workers_to_try": 0}


class Planning(Building):
    _step_graph: StepGraph | None = None
    #: Whether the user's own code runs within or between the steps, and may change anything.
    _has_step_hooks: bool
    _has_own_step: bool
    #: Closing it takes the plan's techniques off the model.
    _techniques: ExitStack

    def _choose_plan(self, layout: Layout, replaced: set[str]) -> None:
        """`replaced` are those of the `STEP_METHODS` that aren't the core's."""
        self._has_step_hooks = bool(replaced or self._own_listeners())
        self._has_own_step = bool(replaced - _HOOKS)
        self._plan, self._notes = choose_plan(self._settings, layout), Notes()
        if self._has_step_hooks:  # They might change the data set under a worker.
            self._plan = replace(self._plan, workers_to_try=0)

    def _make_tuner(self) -> None:
        settings, opts = self._settings, self.opts
        speed, layout = settings.runtime.speed, settings.distributed
        place = {
            **machine(self.device),
            "layout": [self.world_size, settings.epoch_iter.batch_per_device, layout.strategy],
            "recomputes": layout.activation_checkpointing,
            "precision": self._precision,
            "speed": asdict(speed) | _NO_WORKERS if isinstance(speed, SpeedPlan) else speed,
        }
        # Not the seed or the optimizer's options, so that the trials of a sweep share a plan.
        named = opts["model"]["model_name_py"], opts["model"]["forward_pass_py"], opts["algorithms"]
        situation = Situation(
            self.model,
            self._train_forward,
            self._gradients.call,
            self.device,
            self._ranks,
            self._precision,
            self._total_steps,
            given=None if speed == "auto" else self._plan,
            obstacles=self._obstacles(),
            place=place,
            stages=[*named, sorted(self._experiment.source_checksums.values())],
        )
        self._tuner = Tuner(situation, self._notes)
        self._forward = self._events.around_forward(self._tuner.forward)

    def _obstacles(self) -> dict[str, str]:
        obstacles = {}
        if self._feeds["train"].dealer.in_lockstep:
            obstacles["trace"] = "the ranks talk during the forward pass"
        elif self._settings.distributed.activation_checkpointing:
            obstacles["trace"] = "blocks are run again during the backward pass"
        if self._events.is_heard("on_loss"):
            if any(hasattr(each, "on_loss") for each in self._own_listeners()):
                obstacles["trace"] = "an on_loss of your own may differentiate the loss itself"
            obstacles["compile"] = "an algorithm works on the loss, and may look inside it"
        return obstacles

    def _own_listeners(self) -> list[Any]:
        listeners = [*self._algorithms.values(), *self._callbacks]
        return [each for each in listeners if not type(each).__module__.startswith("module_maps.")]

    def _apply_plan(self, optimizers: list[Optimizer]) -> None:
        techniques = applied(self._plan, self.model, optimizers, self._notes)
        self._techniques = self._cleanup.enter_context(techniques)
        self._is_step_plain = (
            getattr(self._update, "uses_only_pieces", False)
            and not hasattr(self._update, "__wrapped__")  # functools.wraps copies the promise.
            and not self._has_own_step
            and not self._events.is_heard("on_gradients")
        )
        is_heard = self._has_step_hooks or self._algorithms or self._callbacks
        is_quiet = self._is_step_plain and not is_heard
        self._may_draw_after_a_pass = not (is_quiet and all(map(fused.is_bare, optimizers)))
        self._step_graph = None
        if self._plan.cuda_graph:
            if obstacle := self._graph_obstacle():
                self._notes.note("cuda_graph", False, obstacle)
            else:
                parts = self._gradients, self.device, self._precision, self._notes
                self._step_graph = StepGraph(*parts)

    def _graph_obstacle(self) -> str | None:
        if not StepGraph.runs_on(self.device):
            return "it needs a GPU"
        if self.world_size > 1:
            return "the ranks must agree on which gradients to sum"
        if self._precision == "fp16":
            return "fp16 reads each step's gradient back"
        if self._has_own_step or any(map(self._events.is_heard, _AROUND_FORWARD)):
            return "a stage or an algorithm runs Python within the step"
        return None

    def _step_by_graph(self) -> bool:
        """Whether this step could be taken so."""
        graph, trace, share = self._step_graph, self._tuner.trace, self._share
        if graph is None or not graph.admits(trace, share):
            return False
        assert trace is not None
        self._last_pass, self._passes = (self._forward, share, None), 1
        orders = self._orders_of_the_update()
        is_watched = orders is None or self._may_draw_after_a_pass
        tally, _ = self._seeded(graph.run, trace, share, orders or [], self.step, is_watched)
        self._journal.tallies["loss"] = tally
        if orders is None:
            self.update_parameters()
        return True

    def _orders_of_the_update(self) -> list[Order] | None:
        """What the update stage wants done, if it can say so before there are gradients."""
        optimizers: Any = optimizers_in(self.optimizer).values()
        if not (self._is_step_plain and all(map(fused.can_be_launched, optimizers))):
            return None
        self._updater = taker = OrderTaker()
        try:
            self.update_parameters()
        finally:
            self._updater = Updater()
        return taker.orders
