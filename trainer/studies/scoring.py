"""Scores a saved run on its own test split, or on other data."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from trainer.assembly import adapters
from trainer.assembly.saved_run import FOR_USE, Folder, reopen, saved_opts
from trainer.base import BaseTrainer
from trainer.engine.data_spec import as_plain_data
from trainer.engine.fingerprint import fingerprint
from trainer.engine.seeding import random_state_kept
from trainer.engine.splits import OtherData, load_split, load_splits
from trainer.errors import DataError, ModmapError, OptsError
from trainer.quiet import quiet_log
from trainer.studies.forward_state import restore_forward_state

_log = logging.getLogger("modmap")

#: Options that cut a split into other samples, and leave it the same split.
_LENGTHS = frozenset({"context", "max_length"})


def evaluate_run(
    folder: Folder, overrides: Sequence[str] = (), base: type[BaseTrainer] = BaseTrainer
) -> dict[str, Any]:
    """The test metrics of the saved weights. Overrides of the input's options name other data."""
    trainer = reopen(folder, (*FOR_USE, "meter"), overrides, base)
    trainer._recall()
    with random_state_kept(trainer.device):
        dataset, is_own = _scored_data(trainer, overrides)
    whose = "the run's test split" if is_own else "other data"
    size = f": {len(dataset):,} samples" if hasattr(dataset, "__len__") else ""
    _log.info("Scoring %s%s.", whose, size)
    with trainer._in_use():
        restore_forward_state(trainer)
        trainer._feeds["test"] = trainer._feed_for(dataset, keeps_order=False)
        return as_plain_data(trainer.run_testing_net("test"), "run_testing_net")


def _scored_data(trainer: BaseTrainer, overrides: Sequence[str]) -> tuple[Any, bool]:
    """And whether it is the run's test split, which its own files give wherever they now lie."""
    checksums = trainer._record.data_checksums
    named = _overridden_options(trainer, overrides)
    # A stage module may have an option `splits` of its own, which means something else.
    is_class = type(trainer).get_input_dataset.__module__ == adapters.__name__
    if is_class and (splits := trainer.opts["input"]["input_name_py"].get("splits")):
        # All the options of another class are new, also those that were left at their defaults.
        _check_splits(splits, frozenset() if "name" in named else named - {"splits"})
    if "test" in checksums:
        # Other data needn't be fit to train on, and what is said of it as such would mislead.
        with suppress(ModmapError), quiet_log():
            if (test := _own_test_split(trainer, checksums, named)) is not None:
                return test, True
    elif not named:
        raise DataError(
            f"the run in {trainer.folder} had no test split. Name the data to score with an "
            "option of its input, such as input.path=FILE or input.folder=FOLDER."
        )
    trainer.other_data = OtherData(named)
    if (test := load_split(trainer.get_input_dataset, "test", trainer._seed)) is None:
        raise DataError("the input has no test split to score")
    return test, fingerprint(test) == checksums.get("test")


def _check_splits(splits: Mapping[str, Any], named: frozenset[str]) -> None:
    """Of a data set class, whose test split is made from `splits.test` over the other options."""
    if (test := splits.get("test")) is None:
        option = next(
            iter([*sorted(named), *(splits.get("val") or splits["train"] or ())]), "OPTION"
        )
        raise OptsError(
            "the run had no test split. Name the data to score with that split's options, such as "
            f"input.splits.test.{option}=..."
        )
    if shadowed := sorted(named & test.keys()):
        raise OptsError(
            *(
                f"input.{name} has no effect, since the test split sets it: "
                f"give input.splits.test.{name}=... instead"
                for name in shadowed
            )
        )


def _own_test_split(trainer: BaseTrainer, checksums: dict[str, str], named: frozenset[str]) -> Any:
    get, seed = trainer.get_input_dataset, trainer._seed
    test = load_split(get, "test", seed)
    is_same_seed = seed == trainer._record.opts["seed"]
    if test is None or (named and named <= _LENGTHS and is_same_seed):
        return test
    if fingerprint(test) != checksums["test"]:
        return None
    if named:  # A new training file may be meant instead of the same test file.
        train = load_splits(get, trainer._settings.input.val, seed)["train"]
        return test if fingerprint(train) == checksums["train"] else None
    return test


def _overridden_options(trainer: BaseTrainer, overrides: Sequence[str]) -> frozenset[str]:
    """Also those given the value that they had: the file of that name may be a new one."""
    saved = saved_opts(trainer._record, trainer.folder)
    before, now = (opts["input"]["input_name_py"] or {} for opts in (saved, trainer.opts))
    keys = {override.partition("=")[0].replace(".input_name_py.", ".") for override in overrides}
    return frozenset(
        name
        for name in {*before, *now}
        if f"input.{name}" in keys or now.get(name) != before.get(name)
    )
