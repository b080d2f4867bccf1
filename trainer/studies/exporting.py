"""Writes a saved run's model in a form that runs without modmap."""

import json
import logging
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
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

_log = logging.getLogger("modmap")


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
    call = tree_map_only(Tensor, _two_rows, _example_call(trainer))
    model, causes = in_target_units(trainer.model, trainer.data_spec), []
    # The freest first. Only the strict tracer follows `len(batch)`.
    attempts = [(True, False)] * _takes_larger_images(model, call) + [(False, False), (False, True)]
    for frees_images, is_strict in attempts:
        try:
            with warnings.catch_warnings():  # torch's own RNNs set off this one.
                warnings.filterwarnings("ignore", "(?s).*_flat_weights")
                shapes = _free_sizes(call, frees_images)
                program = torch.export.export(model, *call, dynamic_shapes=shapes, strict=is_strict)
            break
        except Exception as error:  # torch raises a dozen kinds, and lets the model's own through.
            causes.append(f"{type(error).__name__}: {error}".partition("\n")[0])
    else:
        raise TrainingError(
            f"torch.export can't trace this model for any batch size ({causes[-2]}). Its weights "
            "are in model.safetensors, and a model module can define write_deployable."
        )
    _log.info("The program takes %s.", " and ".join(_input_shapes(program)) or "no tensor")
    program.example_inputs = None  # They are the user's data.
    torch.export.save(program, file, extra_files={"data_spec.json": json.dumps(trainer.data_spec)})


def _takes_larger_images(model: nn.Module, call: Call) -> bool:
    """The tracer would call free even sizes of which only the product is fixed."""
    if not any(isinstance(each, Tensor) and each.ndim > 3 for each in tree_leaves(call)):
        return False

    def doubled(tensor: Tensor) -> Tensor:
        return tensor.tile([2] * (tensor.ndim - 2)) if tensor.ndim > 3 else tensor

    arguments, keywords = tree_map_only(Tensor, doubled, call)
    with suppress(Exception), torch.no_grad():
        model(*arguments, **keywords)
        return True
    return False


def _free_sizes(call: Call, frees_images: bool) -> Any:
    """The batch's size must stay free. The others may, if the model doesn't fix them."""
    shapes: Any = torch.export.ShapesCollection()
    for tensor in tree_leaves(call):
        if isinstance(tensor, Tensor) and tensor.ndim:
            others = range(1, tensor.ndim) if tensor.ndim < 4 or frees_images else ()
            shapes[tensor] = {0: Dim.DYNAMIC} | {n: Dim.AUTO for n in others if tensor.size(n) > 1}
    return shapes


def _input_shapes(program: torch.export.ExportedProgram) -> Iterator[str]:
    for node in program.graph.find_nodes(op="placeholder"):
        value = node.meta.get("val")
        if node.name in program.graph_signature.user_inputs and isinstance(value, Tensor):
            sizes = (str(each) if str(each).isdecimal() else "free" for each in value.shape)
            yield f"({', '.join(sizes)})"


def _two_rows(tensor: Tensor) -> Tensor:
    return tensor[[0, -1]] if tensor.ndim and len(tensor) else tensor


def _example_call(trainer: BaseTrainer) -> Call:
    """How the forward pass calls the model, or else what data_spec says of that."""
    try:
        dataset = load_split(trainer.get_input_dataset, "test", trainer._seed)
        if dataset is None:
            dataset = load_split(trainer.get_input_dataset, "train", trainer._seed)
        feed, forward = trainer._feed_for(dataset), trainer._built_forward(is_train=False)
    except (ModmapError, OSError) as error:  # The data is gone, or a file such as a teacher's.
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
        closing(trainer._evaluator.outputs(feed, forward)) as outputs,
    ):
        next(outputs)
    if not calls:
        raise TrainingError(
            "the forward pass never calls the model itself, so there is no one function to "
            "export. Define write_deployable(self, folder) in the model's module."
        )
    return calls[0]
