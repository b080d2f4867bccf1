"""`sweep`: every combination of a grid's values, over seeds."""

import functools
import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from trainer.errors import OptsError
from trainer.opts.interpolate import interpolate
from trainer.opts.load import OptsLike, load_opts
from trainer.opts.signature import Option
from trainer.opts.tree import DEFAULT, KeyPath, Node, Source
from trainer.opts.validate import validate
from trainer.store.record import RECORD
from trainer.studies.sweeps.folder import SweepFolder, Trial
from trainer.studies.sweeps.grid import checked_grid
from trainer.studies.sweeps.places import Needs, Places
from trainer.studies.sweeps.server import serving

_SLOW_TO_CHECK = 200

_log = logging.getLogger("modmap")


def sweep(
    opts: OptsLike,
    grid: Mapping[str, Sequence[Any]] | None = None,
    seeds: int | Sequence[int] = 1,
    *,
    overrides: Sequence[str] = (),
    jobs: int | None = None,
    fresh: bool = False,
    accept_changed_code: bool = False,
    base: type | None = None,
    progress: Callable[[str], None] = _log.info,
) -> list[Trial]:
    """Run or resume a trial for each combination of `grid` and each seed, `jobs` at a time.

    The keys of `grid` are those of overrides. A count of `seeds` starts from the opts' own seed.
    A trial that fails raises nothing: it has the status "failed", and an `error`.
    """
    axes = checked_grid({} if grid is None else grid, seeds)
    if jobs is not None and not (isinstance(jobs, int) and jobs >= 1):
        raise OptsError(f"jobs should be a count from 1; got {jobs!r}")
    tree = load_opts(opts, overrides)
    if "seed" not in axes:
        assert isinstance(seeds, int), "a list of seeds is in the grid by now"
        first = _own_value(tree, ("seed",), int) or 0
        axes["seed"] = [Node(first + i, Source("seeds")) for i in range(seeds)]
    folder = SweepFolder(_folder(tree))
    plain_trials = [Needs()] * math.prod(map(len, axes.values()))
    if len(plain_trials) >= _SLOW_TO_CHECK:
        progress(f"Checking the opts of {len(plain_trials):,} trials")
    with (
        folder.claimed(),
        serving(Places.for_trials(plain_trials, jobs).threads(Needs())) as server,
    ):
        # Only now, so that the server imports torch while this process does.
        from trainer.studies.sweeps.preparing import Preparer
        from trainer.studies.sweeps.running import Runner

        load = functools.partial(load_opts, opts, overrides)
        prepared = Preparer(base, fresh, accept_changed_code).prepare(load, axes, folder.path)
        if fresh:
            folder.move_aside()
        Runner(server, prepared, jobs, progress).run(folder)
    return [each.trial for each in prepared]


def _folder(tree: Node) -> Path:
    """By default that of a run of the same opts, or one beside it if a run has taken that."""
    key = "output", "folder"
    if (node := tree.find(key)) is None or (name := _own_value(tree, key, str)) is None:
        raise OptsError("output: should be a mapping, with the sweep's folder")
    path = DEFAULT.locate(name)
    beside = path.with_name(f"{path.name}-sweep") if node.source is DEFAULT else path
    has_outlived_the_run = os.path.exists(beside) and not os.path.exists(path)
    return beside if os.path.exists(path / RECORD) or has_outlived_the_run else path


def _own_value(tree: Node, path: KeyPath, kind: type) -> Any:
    """Read by itself, since the opts may be whole only with the grid's values."""
    if (node := tree.find(path)) is None:
        return None
    interpolate(tree, node, path)
    return validate(Option(str(path[-1]), kind), node, path)
