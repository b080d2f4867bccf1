"""Scores a saved run on its own test split, or on other data."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from trainer.assembly.saved_run import FOR_USE, Folder, reopen, saved_opts
from trainer.base import BaseTrainer
from trainer.engine.data_spec import as_plain_data
from trainer.engine.fingerprint import fingerprint
from trainer.engine.seeding import random_state_kept
from trainer.engine.splits import OtherData, load_split, load_splits
from trainer.errors import DataError, ModmapError
from trainer.store.record import read_record

_log = logging.getLogger("modmap")


def evaluate_run(
    folder: Folder, overrides: Sequence[str] = (), base: type[BaseTrainer] = BaseTrainer
) -> dict[str, Any]:
    """The test metrics of the saved weights. Overrides of the input's options name other data."""
    trainer = reopen(folder, (*FOR_USE, "meter"), overrides, base)
    trainer._recall()
    with random_state_kept(trainer.device):
        dataset = _scored_data(trainer)
    whose = "the run's test split" if trainer.other_data is None else "other data"
    size = f": {len(dataset):,} samples" if hasattr(dataset, "__len__") else ""
    _log.info("Scoring %s%s.", whose, size)
    with trainer._in_use():
        trainer._feeds["test"] = trainer._feed_for(dataset, keeps_order=False)
        return as_plain_data(trainer.run_testing_net("test"), "run_testing_net")


def _scored_data(trainer: BaseTrainer) -> Any:
    """The run's own files, wherever they now lie, give its test split and not what it learnt."""
    saved, get, seed = read_record(trainer.folder), trainer.get_input_dataset, trainer._seed
    before, now = (
        opts["input"]["input_name_py"] or {} for opts in (saved_opts(trainer.folder), trainer.opts)
    )
    changed = frozenset(name for name in before if now.get(name) != before[name])
    is_renamed = any(isinstance(now.get(name), str | list) for name in changed)
    with suppress(ModmapError):  # Other data needn't be fit to train on.
        test = load_split(get, "test", seed)
        if test is not None and changed and not is_renamed:
            return test
        is_own = test is not None and fingerprint(test) == saved.data_checksums.get("test")
        if is_own and is_renamed:  # The new file may be meant instead of the same test file.
            train = load_splits(get, trainer._settings.input.val, seed)["train"]
            is_own = fingerprint(train) == saved.data_checksums["train"]
        if is_own:
            return test
    if "test" not in saved.data_checksums and not changed:
        raise DataError(
            f"the run in {trainer.folder} had no test split. Name the data to score with an "
            "option of its input, such as input.path=FILE or input.folder=FOLDER."
        )
    trainer.other_data = OtherData(changed) if is_renamed or not changed else None
    if (test := load_split(get, "test", seed)) is None:
        raise DataError("the input has no test split to score")
    return test
