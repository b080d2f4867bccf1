"""A bounded look at what the final model does with some samples, for a run's report."""

import itertools
import logging
import time
from collections.abc import Callable, Generator
from contextlib import closing
from typing import TYPE_CHECKING, Any, Protocol

from trainer.studies.pages.findings import keep_findings
from trainer.studies.shown_opts import Secrets

if TYPE_CHECKING:
    from trainer.base import BaseTrainer

#: Beyond its `least` samples, the look gets this share of the time that the steps took.
_SHARE = 0.02
_LEAST_SECONDS, _MOST_SECONDS = 0.25, 30.0

_log = logging.getLogger("modmap")


class Examiner(Protocol):
    #: It wants this many samples, if the time allows: at least, and at most.
    least: int
    most: int
    #: It gets the first of these that the run has.
    splits: tuple[str, ...]

    def look(self, indices: list[int], batch: Any, forward: Callable[[], dict[str, Any]]) -> bool:
        """Whether it can make anything of such batches. `forward()` gives the pass's outputs."""

    def findings(self) -> dict[str, Any]:
        """As plain data, under the keys that pages/findings.html reads."""


def examine(trainer: "BaseTrainer", examiner: Examiner) -> None:
    """Keep the examiner's findings in the run folder. Every rank calls this, and it never raises.

    All the ranks take the same batches and agree before each, so a forward pass that talks to the
    others finds them there, and a rank that has failed ends the look for all.
    """
    split = next((name for name in examiner.splits if name in trainer._feeds), None)
    if split is None or trainer._experiment.whole_batch:
        return
    found: dict[str, Any] = {}
    if trainer._feeds[split].dealer.in_lockstep:
        # A rank that failed within a forward pass would leave the others waiting for its shard.
        found["problem"] = "the model is sharded over the ranks."
    else:
        with trainer.evaluating():
            found = _look(trainer, split, examiner)
    if trainer.rank == 0 and found:
        try:
            keep_findings(trainer.folder, {**found, "step": trainer.step, "split": split})
        except Exception as error:
            _log.warning("The report shows no predictions: %s", error)


def _look(trainer: "BaseTrainer", split: str, examiner: Examiner) -> dict[str, Any]:
    from trainer.engine.splits import is_stream

    feed, began = trainer._feeds[split], time.monotonic()
    spare = min(max(_LEAST_SECONDS, _SHARE * trainer.effort.seconds_in_steps), _MOST_SECONDS)
    count, problem, is_of_use, found = 0, "", True, {}
    step: Any = None

    def forward() -> dict[str, Any]:
        return trainer._gradients.outputs(trainer._test_forward, step[1])

    with closing(_batches(feed, examiner, is_stream(feed.dataset))) as batches:
        while True:
            allowed = _MOST_SECONDS if count < examiner.least else spare
            goes_on = is_of_use and not problem and time.monotonic() - began < allowed
            try:
                step = next(batches, None) if goes_on else None
            except Exception as error:
                step, problem = None, _described(error)
            if trainer._ranks.largest([step is None])[0]:
                break
            try:
                is_of_use = examiner.look(step[0], step[1], forward)
                count += len(step[0])
            except Exception as error:
                problem = _described(error)
    problem = next(filter(None, trainer._ranks.everyones(problem)), "")
    try:
        if count and is_of_use and not problem and trainer.rank == 0:
            total = None if is_stream(feed.dataset) else len(feed.dataset)
            found = {**examiner.findings(), "samples": count, "total": total}
    except Exception as error:
        problem = _described(error)
    if problem:
        found = {"problem": Secrets(trainer.opts).hidden(problem)[:500]}
        _log.warning("The report shows no predictions: %s", found["problem"])
    return found


def _batches(
    feed: Any, examiner: Examiner, is_stream: bool
) -> Generator[tuple[list[int], Any], None, None]:
    """In random order where that can be, since a split is often sorted by class."""
    import numpy as np

    from trainer.engine.seeding import derive_seed

    dealer, builder = feed.dealer, feed.builder
    own = dealer.rank_size(dealer.global_batch_size, 0)
    size = min(own, dealer.batch_per_device or own, examiner.least)
    key = feed.begin(0)  # As in evaluation, so that each sample is the one that was scored.
    if is_stream:
        numbered = enumerate(itertools.islice(feed.dataset, examiner.most))
        while taken := dict(itertools.islice(numbered, size)):
            indices = np.array([*taken])
            batch = builder.assemble([*taken.values()], key, indices)
            yield [*taken], builder.finish(batch, key, indices)
        return
    random, total = np.random.default_rng(derive_seed(feed.seed, "report")), len(feed.dataset)
    chosen = random.choice(total, min(total, examiner.most), replace=False)
    requests = [chosen[start : start + size] for start in range(0, len(chosen), size)]
    with closing(feed.source.load(iter(requests), key)) as loaded:
        for indices, batch in zip(requests, loaded, strict=True):
            yield indices.tolist(), builder.finish(batch, key, indices)


def _described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"
