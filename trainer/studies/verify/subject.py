"""The user's experiment, made small, and the runs of it that the checks share."""

import functools
import math
import shutil
import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from trainer.assembly.doors.trainers import get_trainer
from trainer.base import BaseTrainer
from trainer.engine.splits import is_stream
from trainer.errors import ModmapError, OptsError, RunStopped
from trainer.opts.load import OptsLike
from trainer.opts.settings import DEFAULT_GLOBAL_BATCH_SIZE
from trainer.studies.verify.calm import batch_norms
from trainer.studies.verify.held import Globals, users_modules
from trainer.studies.verify.probe import OWN_STOP, Probe
from trainer.studies.verify.small_run import BATCHES, Setting
from trainer.studies.verify.stages import stage_of_error
from trainer.studies.verify.tape import HALF, SINGLE, Tape, first_difference

STEPS, _LARGEST_BATCH = 7, 8
_ONE_PROCESS = (
    *("distributed.num_shards=1", "distributed.shard_id=null", "distributed.num_gpus=0"),
    *("distributed.num_cpus=1", "distributed.max_restarts=0", "distributed.timeout_minutes=5"),
    *("epoch_iter.batch_per_device=null", "input.num_workers=0", "output.log_every_steps=1"),
    *("output.checkpoint_every_steps=null", "output.checkpoint_every_minutes=null"),
)


class Runner:
    """Starts the small experiment as a new process would. It can be sent to the ranks."""

    def __init__(self, opts: OptsLike, overrides: Sequence[str], scratch: Path) -> None:
        self.opts, self.overrides, self.scratch = opts, list(overrides), scratch
        #: What each run's own setting starts from.
        self.setting = Setting(STEPS)
        self.globals = Globals([])

    def assemble(self, name: str, overrides: Sequence[str] = (), **changes: Any) -> Probe:
        """The user's files are imported again, so their globals are new."""
        self.globals.restore()
        folder = f"output.folder={self.scratch / name}"
        assembled = type(get_trainer(self.opts, [*self.overrides, *overrides, folder]))
        bases = changes.pop("kind", Probe), assembled
        probe: Probe = type(assembled.__name__, bases, {})()
        probe._take(replace(self.setting, **{"tape": Tape(), **changes}))
        return probe

    def train(self, probe: Probe) -> Tape:
        """A failure goes on the tape, unless other ranks would be left waiting for this one."""
        tape = probe._setting.tape
        try:
            probe.run()
        except RunStopped:
            if probe._stop_signal != OWN_STOP:
                raise
        except Exception as error:
            if getattr(probe, "world_size", 1) > 1 and not isinstance(error, ModmapError):
                raise
            tape.error, tape.error_stage = described(error), stage_of_error(probe, error)
        finally:
            self.globals.restore()
        return tape

    def train_with_stops(
        self, name: str, stops: Sequence[int], overrides: Sequence[str] = (), **changes: Any
    ) -> Tape:
        tape, changes = Tape(), {**changes, "data": None}
        for stop in (*stops, None):
            self.train(self.assemble(name, overrides, tape=tape, stop_at=stop, **changes))
            if tape.error or ("stop", stop) not in tape.held:
                break
        return tape


def described(error: BaseException) -> str:
    if isinstance(error, ModmapError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if "site-packages" not in each.filename] or frames
    return f"{type(error).__name__}: {error} ({Path(own[-1].filename).name}, line {own[-1].lineno})"


class Subject(Runner):
    def __init__(
        self,
        opts: OptsLike,
        overrides: Sequence[str],
        scratch: Path,
        batch_size: int | None = None,
        keeps_outputs: bool = False,
    ) -> None:
        super().__init__(opts, overrides, scratch)
        #: As the user would run it. It is never run.
        self.original = original = get_trainer(opts, overrides)
        if not isinstance(original, BaseTrainer):
            raise OptsError("only an assembled trainer has stages that can be verified")
        self.globals, self.setting.keeps_outputs = Globals(users_modules(original)), keeps_outputs
        wanted = original._settings.epoch_iter
        self.setting.is_in_epochs = wanted.num_steps is None
        largest, every = wanted.batch_per_device, wanted.num_train_iteration_per_test
        self.real_batch = wanted.global_batch_size or largest or DEFAULT_GLOBAL_BATCH_SIZE
        fitting = max(2, largest or _LARGEST_BATCH)
        self.batch = batch_size or min(self.real_batch, _LARGEST_BATCH, fitting)
        self.overrides += [
            *_ONE_PROCESS,
            f"epoch_iter.global_batch_size={self.batch}",
            f"epoch_iter.num_steps={STEPS}",
            f"epoch_iter.num_train_iteration_per_test={min(every or BATCHES, BATCHES)}",
        ]
        #: The steps after which the run is stopped and resumed.
        self.stops = [BATCHES + 1]
        try:
            self.first = self._first_run()
        except Exception:
            if largest != 1 or batch_size or self.batch == 1:
                raise
            self.batch = 1  # As the opts ask: its samples may not fit into one batch.
            self.overrides.append("epoch_iter.global_batch_size=1")
            self.first = self._first_run()
        self.tape = self.first._setting.tape
        sizes = {each.element_size() for each in self.first.model.parameters()}
        self.tolerance = HALF if min(sizes, default=4) < 4 else SINGLE
        #: Makes a comparison to rounding sharp, where the weights allow it.
        self.in_full = ["runtime.precision=fp32"] * (self.tolerance is SINGLE)

    def _first_run(self) -> Probe:
        shutil.rmtree(self.scratch / "first", ignore_errors=True)
        probe = self.assemble("first", leads=self._folder("first-gradients"))
        try:
            probe.run()
        except OptsError:
            if not hasattr(probe, "_splits") or self.setting.keeps_length:
                raise
            # A stage can't fit its phases into so few steps: take the real run's first ones.
            wanted, train = self.original._settings.epoch_iter, probe._splits["train"]
            per_epoch = 1000 if is_stream(train) else math.ceil(len(train) / self.real_batch)
            steps = wanted.num_steps or per_epoch * wanted.num_epochs
            if steps <= STEPS:
                raise
            self.overrides.append(f"epoch_iter.num_steps={steps}")
            self.setting.keeps_length = True
            return self._first_run()
        except Exception as error:
            error.add_note(f"This was in batches of {self.batch}; --batch-size sets another size.")
            raise
        else:
            self.held = probe._held(probe._splits)
            if _can_share_data(probe, self.held):
                self.setting.data = probe._splits, probe.data_spec
            return probe
        finally:
            self.globals.restore()

    def _folder(self, name: str) -> Path:
        (self.scratch / name).mkdir(parents=True, exist_ok=True)
        return self.scratch / name

    @functools.cached_property
    def stopped(self) -> Tape:
        stops = [step for step in self.stops if step < self.tape.steps] or [1]
        return self.train_with_stops("stopped", stops)

    @functools.cached_property
    def resumes_exactly(self) -> bool:
        return first_difference(self.tape, self.stopped) is None

    @functools.cached_property
    def second(self) -> Tape:
        return self.train_with_stops("second", ())

    @functools.cached_property
    def calming(self) -> list[str]:
        """What is changed for the runs that are compared to rounding."""
        changes = {
            "no dropout": "draws" in self.tape.allowances.get("training", "")
            and not self.tape.mixes,
            "no mixing": self.tape.mixes,
            "BatchNorm frozen": bool(batch_norms(self.first.model)),
            "in fp32": self.first._precision != "fp32" and bool(self.in_full),
        }
        return [change for change, is_made in changes.items() if is_made]

    @property
    def following(self) -> dict[str, Any]:
        """The setting of a run that is to be compared with `steady`, and takes its gradients."""
        folder = self._folder("first-gradients" if self.steady is self.tape else "steady-gradients")
        return {"is_calm": bool(self.calming), "drops_mixing": self.tape.mixes, "follows": folder}

    @functools.cached_property
    def steady(self) -> Tape:
        """The run on one rank and whole batches that other layouts must equal."""
        if not self.calming:
            return self.tape
        changes = {"drops_mixing": self.tape.mixes, "leads": self._folder("steady-gradients")}
        return self.train(self.assemble("steady", self.in_full, is_calm=True, **changes))

    @property
    def piece(self) -> int:
        """The size of a micro-batch, which shouldn't divide the batch."""
        return min(max(3, self.batch * 3 // 8), self.batch - 1)

    @functools.cached_property
    def in_pieces(self) -> Tape:
        overrides = [*self.in_full, f"epoch_iter.batch_per_device={self.piece}"]
        return self.train(self.assemble("split", overrides, **self.following))

    def describe(self) -> str:
        return f"Checked on the CPU, on {self.tape.steps} steps of {self.batch} samples."


def _can_share_data(probe: Probe, at_end: dict[str, str]) -> bool:
    """Whether loading did nothing but return the splits, and training left them as they were."""
    before, loaded = probe._around_loading
    datasets = probe._splits.values()
    outside = {name: text for name, text in loaded.items() if not name.startswith("input ")}
    is_unchanged = all(at_end.get(name) == text for name, text in loaded.items())
    has_modules = any(isinstance(each, torch.nn.Module) for each in probe.state.values())
    return before == outside and is_unchanged and not (has_modules or any(map(is_stream, datasets)))
