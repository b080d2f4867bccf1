"""The core's public pieces, from which a stage can make a step of its own."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainer.distributed.blocks import save_buffers
from trainer.distributed.gather import gather_rows
from trainer.distributed.ranks import Ranks
from trainer.engine.dealing import Share
from trainer.engine.effort import Effort, Stopwatch
from trainer.engine.evaluation import evaluating
from trainer.engine.events import Events
from trainer.engine.feed import Feed
from trainer.engine.gradients import Gradients
from trainer.engine.norms import gradient_norm
from trainer.engine.optimizers import Updater, needs_closure
from trainer.engine.position import Position
from trainer.engine.seeding import SampleRandom, derive_seed, seed_generators
from trainer.engine.tally import Tally
from trainer.errors import TrainingError
from trainer.stages import Stages
from trainer.store.journal import Journal


class Pieces(Stages):
    _at: Position
    _ranks: Ranks
    _events: Events
    _feeds: dict[str, Feed]
    _gradients: Gradients
    _journal: Journal
    _seed: int
    _total_steps: int | None
    _forward: Callable[[Any], Any]
    _update: Callable[[int], Any]
    #: The step in hand, and how many gradients have been computed for it.
    _share: Share
    _passes = 0
    _last_pass: tuple[Callable[[Any], Any], Share, list[Tensor] | None]
    _stopwatch: Stopwatch
    _wants_stop = False
    #: Whether nothing but these pieces touches the gradients, from their computing to the update.
    _is_step_plain = False
    _may_draw_after_a_pass = True
    _updater = Updater()

    @property
    def step(self) -> int:
        """The updates done."""
        return self._at.step

    @property
    def total_steps(self) -> int | None:
        """None for a stream of unknown length, unless `num_steps` is set."""
        self._at.uses_length = True
        return self._total_steps

    @property
    def planned_steps(self) -> int | None:
        """`total_steps`, for those who only watch: the core needn't warn when it is changed."""
        return self._total_steps

    @property
    def evaluated_step(self) -> int | None:
        """The step of the latest evaluation."""
        return self._at.evaluated_step

    @property
    def gradient_norm(self) -> Any:
        """Of the gradient that was computed last, before any clipping. On a GPU, a tensor."""
        return self._gradients.norm

    @property
    def effort(self) -> Effort:
        return self._stopwatch.read()

    @property
    def metrics(self) -> dict[str, Any]:
        """The latest value of each logged metric."""
        return dict(self._at.metrics)

    def compute_gradients(
        self,
        batches: list[Any],
        forward: Callable[[Any], Any] | None = None,
        *,
        parameters: Iterable[Tensor] | None = None,
        name: str | None = "loss",
    ) -> Any:
        """Replace the gradients with those of the mean loss over the global batch; give that loss.

        `forward` defaults to the forward pass stage's, and `parameters` to all of the model's; the
        rest are left with no gradient. The loss is logged as `train_<name>`, unless `name` is None.
        """
        share = self._share
        if batches is not share.batches:
            if len(batches) != len(share.batches):
                raise TrainingError("compute_gradients needs one batch for each that the step has")
            share = replace(share, batches=list(batches))
        only = (
            None if parameters is None else [p for p in _each_once(parameters) if p.requires_grad]
        )
        self._last_pass, self._passes = (forward or self._forward, share, only), self._passes + 1
        tally, loss = self._take_pass()
        if name is not None:
            self._journal.tallies[name] = tally
        return loss

    def recompute_gradients(self) -> Any:
        """`compute_gradients` again, at the weights as they are now.

        It has the same batches and randomness, and leaves buffers and the log alone.
        """
        if self._passes == 0:
            raise TrainingError(
                "an algorithm or the optimizer must compute the gradients again, so "
                "run_training_net must use self.compute_gradients"
            )
        restore_buffers = save_buffers(self.model)
        _, loss = self._take_pass()
        restore_buffers()
        return loss

    def _take_pass(self) -> tuple[Tally, Any]:
        forward, share, only = self._last_pass
        return self._seeded(self._gradients.compute, forward, share, self._at.step, only)

    def _seeded(self, compute: Callable[..., Any], *arguments: Any) -> tuple[Tally, Any]:
        """Call it with the random state of the pass in hand."""
        step = self._at.step
        seed_generators(derive_seed(self._seed, step, self._passes, self.rank), self.device)
        outcome = compute(*arguments)
        if self._may_draw_after_a_pass:
            # The same on all ranks again, so that an update that draws noise keeps them equal.
            seed_generators(derive_seed(self._seed, step, self._passes), self.device)
        return outcome

    def update_parameters(self) -> None:
        """Call the parameter update stage's `update` for this step."""
        self._events.send("on_gradients", self._share.batches)
        returned = self._update(self._at.step)
        if isinstance(returned, Mapping):
            self.log(**returned)

    def step_optimizer(self, optimizer: Any) -> None:
        """`optimizer.step()`, with a closure for one that must have it, as LBFGS must."""
        if needs_closure(optimizer):
            self._events.refuse_algorithms("on_gradients", "the optimizer computes its own again")
            optimizer.step(self.recompute_gradients)
        else:
            self._updater.step(optimizer)

    def sample_random(self, count: int, label: str) -> SampleRandom:
        """For the `count` samples of the micro-batch in hand, whatever rank and batch they are in.

        Each `label` has numbers of its own.
        """
        share, own = self._share, self._gradients.offset + np.arange(count)
        if share.places is None or not len(share.places):
            places = self._feeds["train"].dealer.rank_start(share.total) + own
        else:
            places = share.places.take(own, mode="clip")  # A filler batch lies past the end.
        key = derive_seed(self._seed, label, self._at.step, self._passes)
        return SampleRandom(key, places, self.device)

    def clip_gradients(self, max_norm: float, parameters: Iterable[Tensor] | None = None) -> Tensor:
        """As torch's `clip_grad_norm_`, under any strategy. Gives the norm before clipping."""
        chosen = self._gradients.parameters if parameters is None else _each_once(parameters)
        is_known = self._is_step_plain and parameters is None
        norm = torch.as_tensor(self._gradients.norm) if is_known else gradient_norm(chosen)
        self._updater.clip(chosen, norm, max_norm)
        return norm

    def gather(self, tensor: Tensor) -> Tensor:
        """The rows of every rank, in the global batch's order. Gradients flow back through it."""
        if self.world_size > 1 and not self._feeds["train"].dealer.in_lockstep:
            raise TrainingError("a forward pass that uses self.gather must set whole_batch = True")
        return gather_rows(tensor[:0] if self._gradients.is_filler else tensor, self._ranks)

    def call_model(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function that uses the model, in the run's precision and under its strategy."""
        return self._gradients.call(function, *arguments)

    def evaluating(self) -> AbstractContextManager[None]:
        """Eval mode and no gradients. Afterwards the modes and the random state are as before."""
        return evaluating(self.model, self.device)

    def log(self, **values: Any) -> None:
        """Add to this step's row, if it is logged: numbers, or functions that give them."""
        if "_gradients" in vars(self) and self._gradients.is_in_forward:
            raise TrainingError(
                "self.log within a forward pass would keep only the last micro-batch's value: "
                f"return {', '.join(values)} in the dict beside the loss, which is then averaged"
            )
        if "_journal" not in vars(self):
            raise TrainingError("self.log adds to a step's row, so it works only during training")
        if "step" in values:
            raise TrainingError('"step" is the log\'s own key: log the value under another name')
        self._journal.extras.update(values)

    def request_stop(self) -> None:
        """Finish the run after this step, as if this were its length. One rank's call is enough."""
        self._wants_stop = True


def _each_once(parameters: Iterable[Tensor]) -> list[Tensor]:
    """Two modules may share a parameter, whose gradient must be scaled only once."""
    return [parameters] if isinstance(parameters, Tensor) else list(dict.fromkeys(parameters))
