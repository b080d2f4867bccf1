"""The check that a gradient reaches each trainable parameter."""

import inspect
from collections.abc import Iterator

from torch import nn

from trainer.engine.code_names import names_in
from trainer.studies.verify.findings import Finding, passed, skipped
from trainer.studies.verify.stages import failed
from trainer.studies.verify.subject import Subject
from trainer.studies.verify.tape import Tape

#: Code that uses one of these may call a layer without naming it.
_INDIRECT = {"getattr", "children", "modules", "named_children", "named_modules", "_modules"}


def check_gradients(subject: Subject) -> Finding:
    tape, first = subject.tape, subject.first
    if not tape.with_gradient:
        return skipped("the step leaves no gradients to see")
    if unregistered := list(_unregistered(first.model)):
        detail = f"{_listed(unregistered)}: its parameters aren't the model's, so aren't trained"
        cure = "use nn.ModuleList, nn.ModuleDict or nn.ParameterList, or freeze what it holds"
        return failed(first, "model", detail, cure)
    parameters = dict(first.model.named_parameters())
    missing = [name for name in parameters if name in tape.trainable - tape.with_gradient]
    if not missing:
        if zeros := _with_only_zeros(tape):
            return skipped(f"can't tell: the gradient of {_listed(zeros)} was 0 in every step")
        frozen = len(parameters) - len(tape.trainable)
        return passed(f"all {len(tape.trainable)}" + f", and {frozen} are frozen" * bool(frozen))
    # Of a layer with parts, a call doesn't show that it used its own parameters.
    layers = {name: name.rpartition(".")[0] for name in missing}
    is_leaf = {k: not [*first.model.get_submodule(v).children()] for k, v in layers.items()}
    if cut := [name for name in missing if layers[name] in tape.called and is_leaf[name]]:
        detail = f"{_listed(cut)}: the layer was called, but no gradient came in {tape.steps} steps"
        cure = (
            "its output is detached, made under no_grad or left out of the loss: remove .detach(), "
            ".data or no_grad, or freeze the layer with requires_grad_(False)"
        )
        return failed(first, "model", detail, cure)
    if forgotten := [name for name in missing if _is_forgotten(subject, name)]:
        detail = f"{_listed(forgotten)}: no gradient came, and no code of the stages uses it"
        return failed(first, "model", detail, "call the layer in forward, or remove it")
    return skipped(f"{_listed(missing)} went unused in these steps; the rest got one")


def _listed(names: list[str]) -> str:
    return ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)


def _unregistered(model: nn.Module) -> Iterator[str]:
    """The plain lists and dicts in which a gradient has reached a parameter that torch missed."""
    own = set(map(id, model.parameters()))
    for path, module in model.named_modules(prefix="model"):
        for name, value in vars(module).items():
            items = list(value.values()) if isinstance(value, dict) else value
            if isinstance(items, list | tuple):
                held = [each for each in items if isinstance(each, nn.Parameter)]
                held += [
                    p for each in items if isinstance(each, nn.Module) for p in each.parameters()
                ]
                if any(id(each) not in own and each.grad is not None for each in held):
                    yield f"{path}.{name}"


def _with_only_zeros(tape: Tape) -> list[str]:
    passes = [values for place, values in tape.entries.items() if place.kind == "gradients"]
    names = dict.fromkeys(name for values in passes for name in values)
    return [name for name in names if not any(own[name].any() for own in passes if name in own)]


def _is_forgotten(subject: Subject, name: str) -> bool:
    """Whether a layer of the user's own model is named only where it is made."""
    first, holder = subject.first, subject.first.model
    stages = vars(type(subject.original)).values()
    classes = {cls for each in first.model.modules() for cls in type(each).__mro__}
    own = [cls for cls in classes if not cls.__module__.startswith(("torch.", "builtins"))]
    methods = [v for cls in own for k, v in vars(cls).items() if k != "__init__"]
    functions = [inspect.unwrap(getattr(each, "fget", each)) for each in (*stages, *methods)]
    functions = [each for each in functions if inspect.isfunction(each)]
    homes = {id(each.__globals__): each.__globals__ for each in functions}.values()
    functions += [v for home in homes for v in home.values() if inspect.isfunction(v)]
    files = first._experiment.source_checksums
    codes = [each.__code__ for each in functions if each.__code__.co_filename in files]
    used = set[str]().union(*map(names_in, codes))
    for part in name.split("."):
        forward = getattr(type(holder).forward, "__code__", None)
        if forward in codes and part not in used and not used & _INDIRECT:
            return True
        holder = getattr(holder, part)
        if not isinstance(holder, nn.Module):
            break
    return False
