"""Scores a split: every sample once, and no trace left on training."""

import logging
import re
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence, Sized
from contextlib import closing, contextmanager
from typing import Any

import torch
from torch import nn

from trainer.distributed.ranks import Ranks
from trainer.engine.feed import Feed
from trainer.engine.gradients import Gradients
from trainer.engine.meters import as_meter
from trainer.engine.seeding import derive_seed, random_state_kept, seed_generators
from trainer.engine.tally import Tally, weight_of
from trainer.errors import DataError, OptsError, TrainingError
from trainer.opts.component import Component

_log = logging.getLogger("modmap")

#: How long a stream is scored before the user is told of it. The wait then doubles each time.
_QUIET_SECONDS = 30.0


class Evaluator:
    def __init__(
        self, model: nn.Module, gradients: Gradients, meters: Sequence[Component], ranks: Ranks
    ) -> None:
        self._quiet_seconds = _QUIET_SECONDS
        self._model, self._gradients, self._ranks = model, gradients, ranks
        self.meters: dict[str, Component] = {}
        for meter in meters:
            label = _label(meter)
            if label in self.meters or label == "loss":
                raise OptsError(f"output.meters: two values would be logged as <split>_{label}")
            self.meters[label] = meter

    def score(
        self, split: str, feed: Feed, forward: Callable[[Any], Any], check_in: Callable[[], None]
    ) -> dict[str, Any]:
        """The split's metrics, the same on every rank. `check_in` is called between batches."""
        tally, has_data = Tally(), False
        meters = {label: as_meter(meter.build()) for label, meter in self.meters.items()}
        with closing(self.outputs(feed, forward, check_in, split)) as batches:
            for outputs in batches:
                has_data = True
                tally.add(outputs, outputs["weight"])
                _update(meters, outputs)
        scores: dict[str, Any] = tally.means(self._ranks)
        others = self._ranks.everyones(meters if has_data and self._ranks.rank else None)
        scores |= self._ranks.from_first(lambda: _merged(meters, [*filter(None, others)]))
        return {f"{split}_{name}": value for name, value in scores.items()}

    def outputs(
        self,
        feed: Feed,
        forward: Callable[[Any], Any],
        check_in: Callable[[], None] = lambda: None,
        split: str = "test",
    ) -> Generator[dict[str, Any], None, None]:
        """What `forward` gives for each of this rank's micro-batches, with its `weight`."""
        device, samples, began = feed.builder.device, 0, time.monotonic()
        with evaluating(self._model, device), closing(feed.epoch(0)) as shares:
            for share in shares:
                check_in()
                seed_generators(
                    derive_seed(feed.seed, "evaluation", samples, self._ranks.rank), device
                )
                samples += share.total
                if not isinstance(feed.dataset, Sized):
                    self._tell_of_a_long_stream(split, samples, time.monotonic() - began)
                for batch, size in zip(share.batches, share.sizes, strict=True):
                    self._gradients.is_filler = size == 0
                    outputs = self._gradients.outputs(forward, batch)
                    if size:
                        yield {**outputs, "weight": weight_of(outputs, size)}
        self._gradients.is_filler = False
        if not samples:
            raise DataError(f"the {split} split is empty")

    def _tell_of_a_long_stream(self, split: str, samples: int, seconds: float) -> None:
        if seconds >= self._quiet_seconds:
            self._quiet_seconds = 2 * seconds
            _log.warning(
                "Scoring the %s split: %d samples so far, of a stream with no length. It is read "
                "to its end, so cut an endless one short, as itertools.islice does.",
                split,
                samples,
            )


def _merged(own: dict[str, Any], others: list[dict[str, Any]]) -> dict[str, Any]:
    scores: dict[str, Any] = {}
    for label, meter in own.items():
        for other in others:
            meter.merge(other[label])
        scores |= _named(label, meter.compute())
    return scores


@contextmanager
def evaluating(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Each module gets its own mode back, so a frozen BatchNorm stays frozen."""
    modes = [(module, module.training) for module in model.modules()]
    with random_state_kept(device):
        model.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            model.train(modes[0][1])  # For modules whose own train() undoes something.
            for module, mode in modes:
                module.training = mode


def _update(meters: dict[str, Any], outputs: dict[str, Any]) -> None:
    for label, meter in meters.items():
        try:
            meter.update(outputs)
        except KeyError as error:
            if not isinstance(error.args[0], str) or error.args[0] in outputs:
                raise
            raise TrainingError(
                f"the meter {label} reads {error.args[0]!r}, but the forward pass returned only "
                f"{', '.join(outputs)}"
            ) from error


def _label(meter: Component) -> str:
    try:
        built = meter.build()
    except (ValueError, TypeError, AssertionError) as error:
        if not getattr(meter.target, "__module__", "").startswith("torchmetrics."):
            raise  # The user's own code, whose traceback they need.
        raise OptsError(f"output.meters: {meter.reference}: {error}") from None
    if isinstance(own := getattr(built, "name", None), str):
        return own
    # IoU is one word, and so are mAP and nDCG.
    name = meter.reference.short_name.replace("IoU", "Iou")
    words = re.sub(r"(?<=.[a-z0-9])(?=[A-Z])", "_", name).lower()
    return "_".join(filter(None, (words, meter.reference.preset))).replace("/", "_")


def _named(label: str, value: Any) -> dict[str, Any]:
    parts = (
        {f"{label}_{k}" if label else k: v for k, v in value.items()}
        if isinstance(value, Mapping)
        else {label: value}
    )
    return {name: _plain(part) for name, part in parts.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value
