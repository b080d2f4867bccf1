"""Checks every trial, and packs it for its process, before the first one starts."""

import copy
import inspect
import json
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from trainer.assembly.graft import graft
from trainer.assembly.jobs import by_import, pack_job
from trainer.assembly.maps import Entry
from trainer.assembly.resolve import Resolution, resolve
from trainer.base import BaseTrainer
from trainer.distributed.layout import Layout, find_layout
from trainer.distributed.ranks import Ranks
from trainer.errors import OptsError, RunFolderError
from trainer.opts.tree import Node, Source
from trainer.setting_up import claim_folder
from trainer.store.checkpoint import list_checkpoints
from trainer.store.record import RESULT
from trainer.store.run_folder import RunFolder
from trainer.studies.sweeps.folder import Trial
from trainer.studies.sweeps.grid import Grid, combinations, trial_name
from trainer.studies.sweeps.places import Needs


@dataclass
class Prepared:
    trial: Trial
    needs: Needs
    #: What its process needs to assemble and run it.
    job: dict[str, Any]
    source_checksums: dict[str, str]
    #: Equal for trials that read the same data.
    input_opts: str


class Preparer:
    def __init__(self, base: type | None, fresh: bool, accept_changed_code: bool) -> None:
        self._base, self._fresh = base or BaseTrainer, fresh
        self._accept_changed_code = accept_changed_code
        self._pickles: dict[bytes, bytes] = {}

    def prepare(self, load: Callable[..., Node], grid: Grid, folder: Path) -> list[Prepared]:
        """`load` gives the opts with further overrides. Raises all the trials' problems at once."""
        prepared, all_values = [], list(combinations(grid))
        trials_with: dict[str, list[str]] = defaultdict(list)
        for values in all_values:
            plain = {key: node.plain() for key, node in values.items()}
            trial = Trial(folder / trial_name(values), plain)
            own_folder = Node(str(trial.folder), Source("sweep"), is_literal=True)
            try:
                tree = load([*copy.deepcopy(values).items(), ("output.folder", own_folder)])
                prepared.append(self._prepare(trial, resolve(tree, self._base)))
            except OptsError as error:
                for problem in error.problems:
                    trials_with[problem].append(trial.name)
            except RunFolderError as error:
                problem = str(error).replace(str(trial.folder), "the trial's folder")
                trials_with[problem].append(trial.name)
        if trials_with:
            raise OptsError(*(_placed(*each, len(all_values)) for each in trials_with.items()))
        return prepared

    def _prepare(self, trial: Trial, resolution: Resolution) -> Prepared:
        layout, trainer = _layout(resolution), graft(resolution)()
        _refuse_the_script(resolution)
        # Its ranks are started as any run's are, and import everything again.
        pack = by_import if layout.needs_launch else _by_value
        arguments = {"accept_changed_code": self._accept_changed_code}
        job = pickle.loads(pack_job(resolution, trainer, arguments, pack))
        job["class"], job["entries"] = (
            self._shared(job["class"]),
            [*map(self._shared, job["entries"])],
        )
        has_work = (trial.folder / RESULT).exists() or list_checkpoints(trial.folder)
        if has_work and not self._fresh:
            self._recall(trial, trainer)
        ranks = layout.ranks_per_host
        needs = Needs(ranks, ranks if layout.device.type == "cuda" else 0)
        input_opts = json.dumps(trainer.opts["input"])
        return Prepared(trial, needs, job, trainer._experiment.source_checksums, input_opts)

    def _shared(self, packed: bytes) -> bytes:
        """One copy for all the trials: a notebook's stage may bring its whole data set along."""
        return self._pickles.setdefault(packed, packed)

    def _recall(self, trial: Trial, trainer: BaseTrainer) -> None:
        """Refuses what the run itself would: other opts, or other code."""
        folder = RunFolder(trial.folder)
        try:
            claim = claim_folder(
                folder, trainer._experiment, Ranks(), False, self._accept_changed_code
            )
        finally:
            folder.release()
        trial.status = "stopped" if claim.result is None else "finished"
        trial.result = claim.result
        if claim.earlier and claim.earlier.starts:
            trial.threads = claim.earlier.starts[-1]["threads"]


def _placed(problem: str, names: list[str], count: int) -> str:
    if len(names) == count:
        return problem
    others = f" and {len(names) - 1} more" if len(names) > 1 else ""
    return f"{problem}\n(in {names[0]}{others})"


def _layout(resolution: Resolution) -> Layout:
    settings = resolution.settings.distributed
    if settings.num_shards > 1:
        raise OptsError("distributed.num_shards: a sweep runs its trials on this one host")
    layout = find_layout(settings)
    if layout.world_size > 1 and not layout.needs_launch:
        raise OptsError(
            "a sweep starts its trials' ranks itself: start it once, without torchrun or srun, "
            "and set distributed.num_gpus or distributed.num_cpus"
        )
    return layout


def _refuse_the_script(resolution: Resolution) -> None:
    """A trial imports each file that its opts name, which would start the sweep again."""
    script = sys.modules["__main__"]
    named = {Path(each.reference.target) for each in resolution.found if each.reference.is_file}
    if Path(getattr(script, "__file__", "")).absolute() in named:
        try:
            by_import(script, "the script")
        except OptsError:
            raise OptsError(
                f"the opts name {script.__file__}, so each trial would run it again. Put its work "
                'under `if __name__ == "__main__":`, or name its stages through registerModuleMap.'
            ) from None


def _by_value(value: Any, label: str) -> bytes:
    """What a script or a notebook defines travels as it is now, with the globals that it uses."""
    held = value.value if isinstance(value, Entry) else value
    if inspect.ismodule(held) and (hasattr(held, "__file__") or held.__name__ in sys.modules):
        return by_import(value, label)
    try:
        return cloudpickle.dumps(value)
    except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
        raise OptsError(
            f"each trial is a new process, and {label} can't be sent to it: {error}. "
            "Make that object inside the stage's function, or define the stage in a .py file."
        ) from None
