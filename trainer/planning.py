"""Ties the speed plan to a run: tells it what these stages allow, and hands it the step."""

from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

from torch.optim import Optimizer

from trainer.building import Building
from trainer.engine.optimizers import optimizers_in
from trainer.engine.seeding import derive_seed, seed_generators
from trainer.opts.settings import SpeedPlan
from trainer.speed import fused
from trainer.speed.choosing import Situation
from trainer.speed.plan import applied
from trainer.speed.remembering import machine
from trainer.speed.step_graph import Order, StepGraph
from trainer.speed.tuner import Tuner

_AROUND_FORWARD = ("on_batch", "on_loss")
_PIECES = ("compute_gradients", "update_parameters", "clip_gradients", "step_optimizer")
#: These change no bit, so a resume keeps its choice whatever becomes of them.
_NO_WORKERS: dict[str, Any] = {"num_workers": 0, "workers_to_try": 0}


class Planning(Building):
    _step_graph: StepGraph | None = None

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

    def _apply_plan(self, optimizers: list[Optimizer], own_hooks: list[str]) -> ExitStack:
        has_hooks = self._algorithms or own_hooks
        has_own_step = "run_training_net" in own_hooks or any(
            getattr(type(self), name) is not getattr(Building, name) for name in _PIECES
        )
        techniques = applied(self._plan, self.model, optimizers, self._notes)
        self._is_step_plain = (
            getattr(self._update, "uses_only_pieces", False)
            and not hasattr(self._update, "__wrapped__")  # functools.wraps copies the promise.
            and not has_own_step
            and not self._events.is_heard("on_gradients")
        )
        is_quiet = self._is_step_plain and not (has_hooks or self._callbacks)
        self._may_draw_after_a_pass = not (is_quiet and all(map(fused.is_bare, optimizers)))
        self._step_graph = None
        if self._plan.cuda_graph:
            if obstacle := self._graph_obstacle(has_own_step):
                self._notes.note("cuda_graph", False, obstacle)
            else:
                parts = self._gradients, self.device, self._precision, self._notes
                self._step_graph = StepGraph(*parts)
        return techniques

    def _graph_obstacle(self, has_own_step: bool) -> str | None:
        if not StepGraph.runs_on(self.device):
            return "it needs a GPU"
        if self.world_size > 1:
            return "the ranks must agree on which gradients to sum"
        if self._precision == "fp16":
            return "fp16 reads each step's gradient back"
        if has_own_step or any(map(self._events.is_heard, _AROUND_FORWARD)):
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
        seed_generators(derive_seed(self._seed, self.step, 1, self.rank), self.device)
        is_watched = orders is None or self._may_draw_after_a_pass
        self._journal.tallies["loss"] = graph.run(trace, share, orders or [], self.step, is_watched)
        if self._may_draw_after_a_pass:
            seed_generators(derive_seed(self._seed, self.step, 1), self.device)
        if orders is None:
            self.update_parameters()
        return True

    def _orders_of_the_update(self) -> list[Order] | None:
        """What the update stage wants done, if it can say so before there are gradients."""
        optimizers: Any = optimizers_in(self.optimizer).values()
        if not (self._is_step_plain and all(map(fused.can_be_launched, optimizers))):
            return None
        orders: list[Order] = []
        self._orders = orders
        try:
            self.update_parameters()
        finally:
            self._orders = None
        return orders
