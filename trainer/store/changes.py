"""Decides whether a command is the run that its folder holds."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from trainer.opts.differences import differences
from trainer.opts.moving import followed, moved
from trainer.opts.tree import KeyPath
from trainer.store.files import checksum

#: What may differ from one start to the next, since the results don't depend on it.
_FREE: tuple[KeyPath, ...] = (
    ("import_paths",),
    ("distributed",),
    ("input", "num_workers"),
    ("model", "rendezvous_py"),
    ("epoch_iter", "batch_per_device"),
    ("runtime", "speed"),
    ("output", "folder"),
    ("output", "gen_output_py"),
    ("output", "meters"),
    ("output", "log_every_steps"),
    ("output", "checkpoint_every_steps"),
    ("output", "checkpoint_every_minutes"),
    ("output", "keep_checkpoints"),
)
_LENGTH: tuple[KeyPath, ...] = (("epoch_iter", "num_epochs"), ("epoch_iter", "num_steps"))


def changed_opts(
    saved: dict[str, Any], opts: dict[str, Any], watching_callbacks: Sequence[str] = ()
) -> list[str]:
    """The differences that would change the results, but for the length."""

    def deciding(of: dict[str, Any]) -> dict[str, Any]:
        kept = [each for each in of["callbacks"] if each and each["name"] not in watching_callbacks]
        ordered = sorted(filter(None, of["algorithms"]), key=lambda each: each["name"])
        return {**of, "callbacks": kept, "algorithms": ordered}

    saved, opts = deciding(saved), deciding(opts)
    saved = followed(saved, opts, saved["output"]["folder"], opts["output"]["folder"])
    return differences(saved, opts, _FREE + _LENGTH)


def changed_length(saved: dict[str, Any], opts: dict[str, Any]) -> list[str]:
    def length(of: dict[str, Any]) -> dict[str, Any]:
        key = "num_steps" if of["epoch_iter"]["num_steps"] else "num_epochs"
        return {"epoch_iter": {key: of["epoch_iter"][key]}}

    return differences(length(saved), length(opts))


def is_shorter(start: dict[str, Any], earlier: dict[str, Any]) -> bool:
    """Of two entries of the record's `starts`."""
    key = "total_steps" if start["total_steps"] and earlier["total_steps"] else "num_epochs"
    if start[key] and earlier[key]:
        return start[key] < earlier[key]
    return (start["total_steps"] or start["step"]) < start["step"]


def notes_on_resuming(
    start: dict[str, Any], earlier: dict[str, Any], length_changes: Sequence[str], uses_length: bool
) -> Iterator[str]:
    """What the log must say of a start that isn't quite like the one before it."""
    if changed := differences(earlier["layout"], start["layout"]):
        yield (
            f"The layout changed at step {start['step']} ({', '.join(changed)}): the samples and "
            "their weighting are the same, the rounding is not."
        )
    elif changed := differences(_arithmetic(earlier), _arithmetic(start)):
        yield f"The rounding may differ from step {start['step']} on ({', '.join(changed)})."
    if edited := start.get("changed_code"):
        yield f"Changed code was accepted at step {start['step']} ({', '.join(edited)})."
    if length_changes:
        yield f"The run was made longer at step {start['step']} ({', '.join(length_changes)})."
    if length_changes and uses_length:
        yield "Its schedule depends on the length, so it differs from a run that began this long."


def _arithmetic(start: dict[str, Any]) -> dict[str, Any]:
    kernels = {key: start["speed"].get(key) for key in ("fused_optimizer", "channels_last")}
    return {key: start[key] for key in ("device", "threads", "precision", "torch")} | kernels


def changed_sources(
    saved: dict[str, str], current: dict[str, str], old_folder: str, new_folder: str
) -> list[str]:
    """The names of the user's files and functions that have been edited."""
    changed = []
    for name, expected in saved.items():
        now = current.get(name)
        if now is None and Path(name).is_absolute():
            now = current.get(moved(name, old_folder, new_folder))
            # A sibling that this process had imported before the assembly isn't in `current`.
            now = now or (checksum(Path(name)) if Path(name).is_file() else None)
        if now not in (None, expected):
            changed.append(name)
    return changed
