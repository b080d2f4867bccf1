"""Writes a saved run's model in a form that runs without modmap."""

import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim
from torch.utils._pytree import tree_leaves, tree_map_only

from trainer.assembly.contracts import has_own
from trainer.assembly.saved_run import FOR_USE, Folder, reopen
from trainer.base import BaseTrainer
from trainer.engine.predictions import in_target_units
from trainer.engine.splits import load_split
from trainer.errors import DataError, ModmapError, RunFolderError, TrainingError

PROGRAM, DEPLOYABLE = "model.pt2", "export"

Call = tuple[tuple[Any, ...], dict[str, Any]]


def export_run(
    folder: Folder,
    to: Folder | None = None,
    overrides: Sequence[str] = (),
    base: type[BaseTrainer] = BaseTrainer,
) -> Path:
    """A `torch.export` program, or the folder that the model's `write_deployable` fills."""
    trainer = reopen(folder, FOR_USE, overrides, base)
    trainer.device = torch.device("cpu")  # So that it loads on any machine.
    is_own = has_own(type(trainer), "write_deployable")
    target = _target(to, trainer.folder / (DEPLOYABLE if is_own else PROGRAM), is_own)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
            partial = Path(scratch) / (DEPLOYABLE if is_own else PROGRAM)
            with trainer._in_use(is_plain=True):
                if is_own:
                    partial.mkdir()
                    trainer.write_deployable(partial)
                else:
                    _write_program(trainer, partial)
            if to is None and target.is_dir():
                shutil.move(target, Path(scratch) / "earlier")
            partial.replace(target)
    except OSError as error:
        raise RunFolderError(f"can't write {target}: {error.strerror or error}") from None
    return target


def _target(to: Folder | None, default: Path, is_folder: bool) -> Path:
    """Only the run's own earlier export is ever replaced."""
    if to is None:
        return default
    path = Path(os.path.abspath(os.path.expanduser(to)))
    if path.is_dir() and not is_folder:
        path /= default.name
    if path.exists() and not (is_folder and path.is_dir() and not any(path.iterdir())):
        raise RunFolderError(f"{path} exists already: give another path, or delete it")
    return path


def _write_program(trainer: BaseTrainer, file: Path) -> None:
    # Two rows, since torch takes a size of 1 for a constant.
    arguments, keywords = tree_map_only(Tensor, _two_rows, _example_call(trainer))
    shapes: Any = torch.export.ShapesCollection()
    for tensor in tree_leaves((arguments, keywords)):
        if isinstance(tensor, Tensor) and tensor.ndim:
            lengths = range(1, tensor.ndim if tensor.ndim < 4 else 0)  # An image keeps its size.
            shapes[tensor] = {0: Dim.DYNAMIC, **dict.fromkeys(lengths, Dim.AUTO)}
    model, causes = in_target_units(trainer.model, trainer.data_spec), []
    for is_strict in (False, True):  # Only the strict tracer follows `len(batch)`.
        try:
            program = torch.export.export(
                model, arguments, keywords, dynamic_shapes=shapes, strict=is_strict
            )
            break
        except Exception as error:  # torch raises a dozen kinds, and lets the model's own through.
            causes.append(f"{type(error).__name__}: {error}".partition("\n")[0])
    else:
        raise TrainingError(
            f"torch.export can't trace this model for any batch size ({causes[0]}). Its weights "
            "are in model.safetensors, and a model module can define write_deployable."
        )
    program.example_inputs = None  # They are the user's data.
    torch.export.save(program, file, extra_files={"data_spec.json": json.dumps(trainer.data_spec)})


def _two_rows(tensor: Tensor) -> Tensor:
    return tensor[[0, -1]] if tensor.ndim and len(tensor) else tensor


def _example_call(trainer: BaseTrainer) -> Call:
    """How the forward pass calls the model; with the data gone, what data_spec says of that."""
    try:
        dataset = load_split(trainer.get_input_dataset, "test", trainer._seed)
        if dataset is None:
            dataset = load_split(trainer.get_input_dataset, "train", trainer._seed)
        feed = trainer._feed_for(dataset)
    except ModmapError as error:
        spec = trainer.data_spec if isinstance(trainer.data_spec, dict) else {}
        if "vocab_size" in spec and "context" in spec:
            return (torch.zeros(2, spec["context"], dtype=torch.long),), {}
        if "input_shape" in spec:
            return (torch.zeros(2, *spec["input_shape"]),), {}
        raise DataError(f"exporting this model needs a batch of its data, and {error}") from None
    calls: list[Call] = []
    with (
        trainer.model.register_forward_pre_hook(
            lambda _, *call: calls.append(call), with_kwargs=True, prepend=True
        ),
        closing(trainer._evaluator.outputs(feed, trainer._test_forward)) as outputs,
    ):
        next(outputs)
    if not calls:
        raise TrainingError(
            "the forward pass never calls the model itself, so there is no one function to "
            "export. Define write_deployable(self, folder) in the model's module."
        )
    return calls[0]
