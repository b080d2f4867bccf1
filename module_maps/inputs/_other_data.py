"""Which data an input scores when `modmap eval` didn't find the run's own test split."""

import os
from pathlib import Path
from typing import TypeVar

from trainer import BaseTrainer, DataError

Source = TypeVar("Source", bound=str | Path | None)


def overridden(trainer: BaseTrainer) -> frozenset[str]:
    return trainer.other_data.options if trainer.other_data else frozenset()


def scored_source(
    trainer: BaseTrainer, path: Source, test_path: Source | None, *parts: str
) -> Source:
    """`parts` are the options that choose other rows from the same `path`."""
    named = overridden(trainer)
    if test_path and ("test_path" in named or "path" not in named):
        return test_path
    check_is_named(trainer, path, "path", *parts)
    return path


def check_is_named(trainer: BaseTrainer, source: str | Path | None, *options: str) -> None:
    """What a run learnt from is scored whole only if one of the `options` asks for that."""
    is_gone = isinstance(source, Path) and not os.path.exists(source)  # Its reader says so.
    if not is_gone and overridden(trainer).isdisjoint(options):
        raise DataError(
            f"{source or 'the input'} doesn't give the run's test split: the data or an option "
            "has changed, or the run had none. Name the data to score with "
            f"input.{options[0]}=. All of it is then scored, even what the run learnt from."
        )
