"""Decides whether a command starts a run, resumes one or is refused, and keeps the run's record."""

import copy
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trainer.errors import ChangedRunError, RunFolderError
from trainer.opts.defaults import with_new_defaults
from trainer.opts.settings import DEFAULT_GLOBAL_BATCH_SIZE
from trainer.store import weights
from trainer.store.changes import changed_length, changed_opts, changed_sources, is_shorter
from trainer.store.checkpoint import list_checkpoints
from trainer.store.files import checksum, free_name, strict_json, write_json
from trainer.store.folder_lock import FolderLock
from trainer.store.record import RECORD, RESULT, Record, read_record, read_result, write_opts
from trainer.store.shelf import Shelf, has_evaluation

_log = logging.getLogger("modmap")


@dataclass(frozen=True)
class Request:
    """The run that is to be started or resumed."""

    opts: dict[str, Any]
    defaults: dict[str, Any]
    source_checksums: dict[str, str]
    watching_callbacks: list[str]
    world_size: int
    fresh: bool
    accept_changed_code: bool
    #: The names of this launch, and those by which it would know itself after a restart.
    launch_names: list[str]
    earlier_launch_names: list[str]


@dataclass(frozen=True)
class Claim:
    #: The request's opts, with the global batch size filled in.
    opts: dict[str, Any]
    #: The record of the run that is being resumed, if one is.
    earlier: Record | None = None
    #: How its length has been changed.
    length_changes: tuple[str, ...] = ()
    #: Its result, if it has nothing left to do.
    result: dict[str, Any] | None = None


class RunFolder:
    """Only rank 0 uses it."""

    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, FolderLock(path)
        self._record = Record()
        #: The record of a run that saved nothing, and whose log is to be written again.
        self._unsaved: Record | None = None
        self._edited: list[str] = []

    def claim(self, request: Request) -> Claim:
        self._lock.acquire()
        earlier = read_record(self.path) if (self.path / RECORD).exists() else None
        is_restart = earlier and set(earlier.launches) & set(request.earlier_launch_names)
        if earlier is not None and (is_restart or not request.fresh):
            Shelf(self.path).recover()
            if (self.path / RESULT).exists() or list_checkpoints(self.path):
                return self._resume(earlier, request)
        opts = _with_global_batch(request, None)
        self._record = Record(
            opts=opts,
            source_checksums=request.source_checksums,
            launches=request.launch_names,
            watching_callbacks=request.watching_callbacks,
        )
        if earlier is not None and self._lock.has_work():
            if (is_restart or not request.fresh) and self._only_repeats(earlier):
                _log.warning("The run in %s has no checkpoint, so it starts again.", self.path)
                self._unsaved = earlier
                self._record.launches = sorted({*earlier.launches, *request.launch_names})
                return Claim(opts)
            self._move_aside()
        self._record.write(self.path)
        write_opts(self.path, opts)
        return Claim(opts)

    @staticmethod
    def differences_from(claim: Claim, request: Request) -> list[str]:
        """How another rank's request differs from the one that rank 0 made."""
        own = _with_global_batch(request, claim.opts["epoch_iter"])
        return changed_opts(claim.opts, own) + changed_length(claim.opts, own)

    def check_data(self, claim: Claim, data_spec: Any, checksums: dict[str, str]) -> None:
        if claim.earlier is not None:
            saved = claim.earlier.data_checksums
            splits = [s for s in {**saved, **checksums} if saved.get(s) != checksums.get(s)]
            changed = [f"the {s} split" for s in splits if self._is_used(s, claim.earlier)]
            if strict_json(data_spec) != strict_json(claim.earlier.data_spec):
                changed.append("data_spec")
            if changed:
                raise self._refusal("other data", [f"{what} has changed" for what in changed])
        self._record.data_spec, self._record.data_checksums = data_spec, checksums
        if self._unsaved is not None and self._unsaved.data_checksums != checksums:
            self._move_aside()
            self._record.write(self.path)

    def begin(self, claim: Claim, start: dict[str, Any]) -> None:
        """Set-up has succeeded, and the run in the folder is from now on this one."""
        if claim.earlier and claim.length_changes and is_shorter(start, claim.earlier.starts[-1]):
            raise self._refusal("a greater length", list(claim.length_changes))
        (self.path / RESULT).unlink(missing_ok=True)
        if self._edited:
            start["changed_code"] = self._edited
        self._record.starts.append(start)
        self._record.write(self.path)
        write_opts(self.path, claim.opts)

    def finish(self, result: dict[str, Any], seconds: float) -> None:
        file = self.path / weights.NAME
        self._record.weights_checksum = checksum(file) if file.is_file() else None
        self._record.result = result
        self._record.starts[-1]["seconds"] = round(seconds, 3)
        self._record.write(self.path)
        write_json(self.path / RESULT, result)  # Last: it marks the run as finished.

    def release(self) -> None:
        self._lock.release()

    def _refusal(self, what: str, lines: list[str], cure: str = "") -> ChangedRunError:
        # A finished run's own weights, which may be its best or an average.
        checkpoints = [] if (self.path / RESULT).exists() else list_checkpoints(self.path)
        start = next(iter(checkpoints), self.path)
        return ChangedRunError(
            f"{self.path} holds a run with {what}:\n"
            + "".join(f"  {line}\n" for line in lines)
            + f"{cure}To start over, give another output.folder, or --fresh to move it aside.",
            (f"model.init_from={start}", f"output.folder={free_name(self.path)}"),
        )

    def _resume(self, earlier: Record, request: Request) -> Claim:
        saved = with_new_defaults(earlier.opts, request.defaults)
        opts = _with_global_batch(request, saved["epoch_iter"])
        best = opts["output"]["best"]
        if saved["output"]["best"] != best and not has_evaluation(self.path):
            saved = {**saved, "output": {**saved["output"], "best": best}}
        watching = earlier.watching_callbacks + request.watching_callbacks
        if changed := changed_opts(saved, opts, watching):
            raise self._refusal("other opts", changed + changed_length(saved, opts))
        self._edited = edited = self._edited_since(earlier, request.source_checksums)
        if edited and not request.accept_changed_code:
            cure = "To go on with the code as it is now, give --accept-changed-code.\n"
            raise self._refusal("other code", [f"{name} has changed" for name in edited], cure)
        length_changes = changed_length(saved, opts)
        if length_changes and not list_checkpoints(self.path):
            raise self._refusal("another length, and no checkpoint to go on from", length_changes)
        self._record = copy.deepcopy(earlier)
        self._record.opts, self._record.source_checksums = opts, request.source_checksums
        self._record.watching_callbacks = request.watching_callbacks
        self._record.launches = sorted({*earlier.launches, *request.launch_names})
        result = None if length_changes else read_result(self.path)
        if result is not None and not weights.has_final_weights(self.path):
            is_lost = earlier.weights_checksum is not None
            if is_lost and not list_checkpoints(self.path):
                raise self._refusal("nothing left of its weights", [f"{weights.NAME} is missing"])
            result = None if is_lost else result  # The last checkpoint gives them again.
        return Claim(opts, earlier, tuple(length_changes), result)

    def _is_used(self, split: str, earlier: Record) -> bool:
        """Until it is, a split may be corrected: its first scoring may have found a bad label."""
        if split == "test" and "val" in earlier.data_checksums:
            return earlier.result is not None
        return split == "train" or has_evaluation(self.path)

    def _edited_since(self, earlier: Record, checksums: dict[str, str]) -> list[str]:
        folders = earlier.opts["output"]["folder"], str(self.path)
        return changed_sources(earlier.source_checksums, checksums, *folders)

    def _only_repeats(self, earlier: Record) -> bool:
        """Whether starting again in place would replace nothing but a log, with the same log."""
        opts = self._record.opts
        return not (
            changed_opts(earlier.opts, opts)
            or changed_length(earlier.opts, opts)
            or self._edited_since(earlier, self._record.source_checksums)
            or (self.path / weights.NAME).exists()
            or any(start["step"] for start in earlier.starts)
            or not Shelf(self.path).is_empty()
        )

    def _move_aside(self) -> None:
        start = self._record.opts["model"]["init_from"]
        if start and Path(start).resolve().is_relative_to(self.path.resolve()):
            raise RunFolderError(f"model.init_from lies in {self.path}: give another output.folder")
        self._lock.move_run_aside()


def _with_global_batch(request: Request, saved: dict[str, Any] | None) -> dict[str, Any]:
    opts = copy.deepcopy(request.opts)
    sizes = opts["epoch_iter"]
    if sizes["global_batch_size"] is None:
        if saved and (sizes["batch_per_device"] or saved["batch_per_device"]):
            sizes["global_batch_size"] = saved["global_batch_size"]
        elif sizes["batch_per_device"]:
            sizes["global_batch_size"] = sizes["batch_per_device"] * request.world_size
        else:
            sizes["global_batch_size"] = DEFAULT_GLOBAL_BATCH_SIZE
    return opts
