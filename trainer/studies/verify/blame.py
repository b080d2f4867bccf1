"""From the first thing that differs between two runs, to the stage that made it."""

from trainer.base import BaseTrainer
from trainer.studies.verify.findings import Finding, skipped
from trainer.studies.verify.stages import owner_of
from trainer.studies.verify.tape import Difference

_HOOKS = (
    *("run_training_net", "fun_per_iter_b4RunNet", "fun_per_iter_aftRunNet"),
    *("fun_per_epoch_b4RunNet", "fun_per_epoch_aftRunNet"),
)
#: Each kind of entry on a tape: the stage that makes it, and what was seen to agree before it.
_MAKERS = {
    "first weights": ("model", ""),
    "batch": ("input", ""),
    "changed batch": ("algorithm", "the batch"),
    "model's input": ("forward", "the batch"),
    "model's output": ("model", "the batch and the model's input"),
    "forward's output": ("forward", "the batch and the model's output"),
    "loss": ("forward", "the samples"),
    "gradients": ("model", "the loss"),
    "rate": ("update", "the gradients"),
    "weights": ("update", "the gradients and the rate"),
    "log": ("forward", "the loss and the weights"),
    "evaluation": ("forward", "the weights"),
    "final weights": ("model", "each step's parameters"),
}
_LIBRARIES = ("module_maps.", "torchmetrics.")
_TIE = "Rounding may have broken a tie"
_NOUNS = {
    "first weights": "the initial {}",
    "gradients": "the gradient of {}",
    "weights": "the updated {}",
    "final weights": "the final {}",
    "log": "the logged {}",
    "evaluation": "{}",
    "forward's output": "the {}",
}


def evidence(difference: Difference) -> str:
    (step, kind, _), name, how = difference
    if not name and how in ("is missing", "is extra"):
        return f"the runs take another course after {step} steps: one lacks the {kind}"
    noun = _NOUNS.get(kind, f"the {kind}").format(name.removeprefix("loss."))
    when = (
        f"after {step} steps" if kind in ("evaluation", "final weights") else f"in step {step + 1}"
    )
    agreeing = f", with no difference in {_MAKERS[kind][1]}" if _MAKERS[kind][1] else ""
    return f"{noun} {how}" if kind == "first weights" else f"{when}, {noun} {how}{agreeing}"


def maker_of(trainer: BaseTrainer, difference: Difference) -> str:
    kind, name = difference.place.kind, difference.name
    stage, listeners = _MAKERS[kind][0], trainer._algorithms.values()

    def has_algorithm(*events: str) -> bool:
        return any(hasattr(each, event) for each in listeners for event in events)

    if difference.how in ("is missing", "is extra") and trainer._callbacks:
        return "callback"
    if kind == "evaluation":
        labels = trainer._evaluator.meters
        is_meters = any(name.partition("_")[2].startswith(label) for label in labels)
        return owner_of(trainer, "run_testing_net") or ("meter" if is_meters else stage)
    if kind in ("rate", "weights") and not is_users(trainer, "gen_param_update_builder_fun"):
        if owner := owner_of(trainer, *_HOOKS):
            return owner
        if kind == "weights" and is_users(trainer, "gen_optimizer_fun"):
            return "optimizer"
        if has_algorithm("on_gradients", "on_step"):
            return "algorithm"
    if kind == "final weights" and has_algorithm("on_weights"):
        return "algorithm"
    return stage


def broken_tie(trainer: BaseTrainer, difference: Difference) -> Finding | None:
    """A library's meter that ranks scores jumps when rounding parts two equal ones."""
    meters, name = trainer._evaluator.meters, difference.name.partition("_")[2]
    label = max((each for each in meters if name.startswith(each)), key=len, default=None)
    if difference.place.kind != "evaluation" or label is None:
        return None
    if not getattr(meters[label].target, "__module__", "").startswith(_LIBRARIES):
        return None
    return skipped(f"can't tell: the loss agrees, but {difference.name} {difference.how}. {_TIE}")


def is_users(trainer: BaseTrainer, method: str) -> bool:
    function = getattr(type(trainer), method)
    is_adapted = function.__module__.startswith("trainer.assembly")
    return is_adapted or not function.__module__.startswith(("trainer.", "module_maps."))
