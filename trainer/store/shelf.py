"""The `checkpoints` folder: which checkpoint to go on from, adding one, and which to keep."""

import logging
import shutil
from pathlib import Path

from trainer.errors import CheckpointError
from trainer.store.checkpoint import (
    SHELF,
    Checkpoint,
    DamagedError,
    list_checkpoints,
    read_manifest,
    step_of,
    verify,
)
from trainer.store.files import free_name, sync

_log = logging.getLogger("modmap")


def newest_sound(run_folder: Path) -> tuple[Path | None, list[Path]]:
    """The newest checkpoint that passes its checksums, and the damaged ones after it."""
    faults = {}
    for folder in list_checkpoints(run_folder):
        try:
            verify(folder)
        except DamagedError as error:
            faults[folder] = str(error)
            continue
        for damaged, fault in faults.items():
            _log.warning(
                "Checkpoint %s is damaged: %s. Using %s.", damaged.name, fault, folder.name
            )
        return folder, list(faults)
    if faults:
        raise CheckpointError(
            f"every checkpoint in {run_folder} is damaged:\n"
            + "".join(f"  {fault}\n" for fault in faults.values())
            + "Restore one from a copy, or start again with --fresh."
        )
    return None, []


def has_evaluation(run_folder: Path) -> bool:
    """Whether a resume would keep an evaluation, which other data or another best would undo."""
    newest, _ = newest_sound(run_folder)
    return not newest or Checkpoint(newest).read("loop")["position"]["evaluated_step"] is not None


class Shelf:
    """Only rank 0 changes it, and only by renames, so a crash leaves every `step-N` whole."""

    def __init__(self, run_folder: Path) -> None:
        self._run_folder, self._folder = run_folder, run_folder / SHELF

    def path(self, step: int) -> Path:
        return self._folder / f"step-{step}"

    def unfinished(self, step: int) -> Path:
        return self._folder / f".step-{step}.writing"

    def is_empty(self) -> bool:
        """Of damaged and unfinished checkpoints too."""
        return not any(self._folder.glob("*"))

    def recover(self) -> None:
        """Clear what a crash left."""
        for old in self._folder.glob(".step-*.replaced"):
            if not (home := old.with_name(old.stem[1:])).exists():
                old.rename(home)
        for leftover in self._folder.glob(".step-*"):
            shutil.rmtree(leftover)

    def take_newest(self) -> Path | None:
        """Damaged ones are renamed, so that they never count among those kept."""
        newest, damaged = newest_sound(self._run_folder)
        for folder in damaged:
            folder.rename(free_name(folder.with_name(f"damaged-{folder.name}")))
        return newest

    def add(self, step: int, keep: int) -> None:
        """Put the checkpoint that was written at `unfinished(step)` in its place."""
        home = self.path(step)
        sync(self.unfinished(step))
        if home.exists():
            home.rename(home.with_name(f".{home.name}.replaced"))
        self.unfinished(step).rename(home)
        sync(self._folder)
        sync(self._run_folder)
        found = list_checkpoints(self._run_folder)
        # Any of those kept may be resumed from, and will then need its own best.
        best = {_best_step(folder) for folder in found[:keep]}
        for folder in found[keep:]:
            if step_of(folder) not in best:
                folder.rename(folder.with_name(f".{folder.name}.deleting"))
        self.recover()


def _best_step(folder: Path) -> int | None:
    try:
        return read_manifest(folder)["best_step"]
    except DamagedError:
        return None
