"""Names the stage at fault, and the module that the opts give for it."""

import inspect
import traceback
from pathlib import Path
from typing import Any

from trainer.base import BaseTrainer
from trainer.opts.settings import LIST_PATHS, STAGE_PATHS
from trainer.studies.verify.findings import Finding

#: A method of each stage. If the override defines it, the override is that stage.
_METHODS = {
    "input": "get_input_dataset",
    "model": "init_model",
    "forward": "gen_forward_pass_builder_fun",
    "optimizer": "gen_optimizer_fun",
    "update": "gen_param_update_builder_fun",
}
#: By the function of the core that called the user's code.
_CALLERS = {
    **dict.fromkeys(("load_split", "__getitem__", "assemble", "finish", "_samples"), "input"),
    **dict.fromkeys(("_make_model", "_call_impl"), "model"),
    **dict.fromkeys(("outputs", "_built_forward"), "forward"),
    **dict.fromkeys(("_update", "_merged"), "meter"),
    "update_parameters": "update",
    "step_optimizer": "optimizer",
    "send": "algorithm",
}


def failed(trainer: BaseTrainer, stage: str, detail: str, cure: str) -> Finding:
    if _METHODS.get(stage) in trainer._replaced:
        stage = "override"
    named: Any = trainer.opts if stage in STAGE_PATHS or stage in LIST_PATHS else []
    for key in {**STAGE_PATHS, **LIST_PATHS}.get(stage, ()):
        named = named[key]
    listed = named if isinstance(named, list | tuple) else [named]
    names = [each if isinstance(each, str) else each["name"] for each in listed if each]
    module = ", ".join(Path(name).name if ".py" in name else name for name in names)
    return Finding("failed", detail, stage, module, cure)


def owner_of(trainer: BaseTrainer, *methods: str) -> str | None:
    """The stage that replaced one of these methods of the base class, if any did."""
    for name in methods:
        if name in trainer._replaced:
            return "override"
        if not inspect.unwrap(getattr(type(trainer), name)).__module__.startswith("trainer."):
            return "model"
    return None


def stage_of_error(trainer: BaseTrainer, error: BaseException) -> str:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.name in _CALLERS:
            return _CALLERS[frame.name]
    return owner_of(trainer, "run_training_net") or "forward"
