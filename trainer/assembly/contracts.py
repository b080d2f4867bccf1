"""Checks that what a reference named is a component of the wanted kind, and reads its blueprint."""

import difflib
import functools
import inspect
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from pydantic import StrictInt

from trainer.assembly.adapters import ADAPTERS, adapt_config_factory, adapt_listener_factory
from trainer.assembly.blueprint import Blueprint, Part
from trainer.assembly.kinds import KINDS, METHOD_PARAMETERS, Kind
from trainer.assembly.lookup import Found, adapted_kind
from trainer.assembly.maps import members
from trainer.engine.events import check_listener
from trainer.engine.meters import is_torchmetrics
from trainer.errors import OptsError
from trainer.opts.signature import Signature, first_parameter, is_record, read_signature


def read_blueprint(found: Found, kind: Kind, base: type) -> Blueprint:
    value = found.value
    if found.extras.get("takes_config"):
        return adapt_config_factory(value, found.reference.target)
    is_declared = found.entry is not None and found.entry.kind == kind.name
    if is_declared and kind.name in ("callback", "algorithm") and inspect.isfunction(value):
        return adapt_listener_factory(value)
    if not kind.is_stage:
        return _object_blueprint(value, kind)
    if kind.name == "override":
        return _override_blueprint(value, base)
    if inspect.isfunction(value) and first_parameter(value) == "self":
        value = {kind.required[0]: value}
    offered = _everything_in(value)
    if callable(value) and kind.required[0] not in offered and kind.name in ADAPTERS:
        _refuse_other_kind(value, offered, kind)
        if not (inspect.isclass(value) or inspect.isroutine(value) or hasattr(value, "func")):
            raise OptsError("is an instance; name its class, or a function that makes it")
        return ADAPTERS[kind.name](value)
    return _stage_blueprint(value, offered, kind, base)


def _stage_blueprint(value: Any, offered: dict[str, Any], kind: Kind, base: type) -> Blueprint:
    names = [name for name in (*kind.required, *kind.optional) if name in offered]
    unused = [name for name in _own_functions(value) if name not in METHOD_PARAMETERS]
    problems = _near_misses(unused, {*kind.required, *kind.optional} - set(names))
    missing = [name for name in kind.required if name not in names]
    if missing and not problems and not (names and has_own(base, missing[0])):
        _refuse_other_kind(value, offered, kind)
        problem = f"{kind.with_article} module must define {_header(missing[0])}"
        classes = [name for name, member in _defined_in(value).items() if inspect.isclass(member)]
        if classes and kind.name in ADAPTERS:
            problem += f". To use a class as it is, add its name: ...:{classes[0]}"
        problems.append(problem)
    return _functions_blueprint({name: offered[name] for name in names}, offered, problems)


def _override_blueprint(value: Any, base: type) -> Blueprint:
    functions = {value.__name__: value} if inspect.isfunction(value) else _own_functions(value)
    methods = {name for name, member in members(base).items() if callable(member)}
    methods |= METHOD_PARAMETERS.keys()
    problems = _near_misses([name for name in functions if name not in methods], methods)
    attributes = {name for cls in base.__mro__ for name in vars(cls).get("__annotations__", {})}
    problems += [
        f"{name} is an attribute of the trainer, not a method that can be replaced"
        for name in functions
        if name in attributes | members(base).keys() and name not in methods
    ]
    if not functions:
        problems.append("an override module must define at least one public function")
    return _functions_blueprint(functions, {}, problems)


def _functions_blueprint(
    functions: dict[str, Any], traits: dict[str, Any], problems: list[str]
) -> Blueprint:
    parts = {}
    for name, function in functions.items():
        if problem := _signature_problem(name, function):
            problems.append(problem)
        else:
            parts[name] = Part(function, read_signature(function, len(_supplied(function))))
    if problems:
        raise OptsError(*problems)
    return Blueprint(parts, traits)


def _supplied(function: Any) -> list[str]:
    """The parameters that the caller passes: all the positional ones but a typed `config`."""
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    has_config = names[-1:] == ["config"] and read_signature(function, len(names) - 1).config_type
    return names[:-1] if has_config else names


def _signature_problem(name: str, function: Any) -> str | None:
    if not inspect.isfunction(function):
        return f"{name} must be a plain function, not {type(function).__name__}"
    positional, parameters = _supplied(function), inspect.signature(function).parameters.values()
    takes_any = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    if name not in METHOD_PARAMETERS:
        return None
    wanted = ["self", *METHOD_PARAMETERS[name]]
    is_misplaced = any(
        given in wanted and given != expected
        for given, expected in zip(positional, wanted, strict=False)
    )
    fits = len(positional) == len(wanted) or (takes_any and len(positional) < len(wanted))
    if fits and not is_misplaced:
        return None
    hint = "; options go after a `*`" if len(positional) > len(wanted) else ""
    return f"{name}({', '.join(positional)}) should be {_header(name)}{hint}"


def _object_blueprint(value: Any, kind: Kind) -> Blueprint:
    _refuse_other_kind(None, _everything_in(value), kind)
    target = main_object(value) if inspect.ismodule(value) else value
    is_class = inspect.isclass(target)
    if not (is_class or (callable(target) and kind.arguments)):
        form = f"a class or a function of ({', '.join(kind.arguments)})"
        raise OptsError(f"{kind.with_article} is {form if kind.arguments else 'a class'}")
    if is_class and not is_torchmetrics(target):
        missing = [name for name in kind.required if not hasattr(target, name)]
        is_function_like = "__call__" in dir(target) and len(missing) == len(kind.required)
        if missing and not is_function_like:
            raise OptsError(f"{kind.with_article} needs the methods {', '.join(missing)}")
    if kind.name in ("callback", "algorithm") and not hasattr(target, "initialize_object"):
        check_listener(target)
    if not is_class and inspect.isfunction(target):
        try:
            inspect.signature(target).bind_partial(*kind.arguments)
        except TypeError:
            raise OptsError(f"{kind.with_article} takes ({', '.join(kind.arguments)})") from None
    supplied = 0 if is_class else len(kind.arguments)
    if kind.name == "schedule" and first_parameter(target) == "optimizer":
        supplied = 1
    signature = read_signature(target, supplied)
    if kind.name == "schedule" and getattr(target, "__module__", "").startswith("torch."):
        signature = _with_shares(signature)
    part = Part(target, signature)
    is_hparams = is_record(target) and hasattr(target, "initialize_object")
    return Blueprint({"": part}, check=functools.partial(_try_out, target) if is_hparams else None)


def _with_shares(signature: Signature) -> Signature:
    """The lengths of torch's schedulers, typed as whole numbers, may be shares of the run too."""
    wider: dict[Any, Any] = {int: StrictInt | float, int | None: StrictInt | float | None}
    options = {
        name: replace(option, annotation=wider.get(option.annotation, option.annotation))
        for name, option in signature.options.items()
    }
    return replace(signature, options=options)


def _try_out(hparams: Any, options: Mapping[str, Any]) -> None:
    """Its `__post_init__` may have checks of its own."""
    try:
        hparams(**options)
    except ValueError as error:
        raise OptsError(str(error)) from None


def main_object(module: Any) -> Any:
    """A module stands for its `plain`, its options' class, its namesake, or its one definition."""
    if hasattr(module, "plain"):
        return module.plain
    defined = {name: value for name, value in _defined_in(module).items() if callable(value)}
    stem = module.__name__.rpartition(".")[2].replace("_", "").lower()
    namesakes = [name for name in defined if name.replace("_", "").lower() == stem]
    namesakes = [
        name for name in defined if hasattr(defined[name], "initialize_object")
    ] or namesakes
    if not namesakes and len(defined) != 1:
        raise OptsError(f"add :NAME to say which is meant of {', '.join(defined) or 'nothing'}")
    return defined[(namesakes or list(defined))[0]]


def _refuse_other_kind(value: Any, offered: Collection[str], kind: Kind) -> None:
    stages = (other for other in KINDS.values() if other.is_stage and other.required)
    other = next((other for other in stages if other.required[0] in offered), None)
    other = other or adapted_kind(value)
    if other not in (None, kind):
        assert other is not None
        hint = ": give it as the `loss` option of a forward pass" if other.name == "loss" else ""
        wanted = f", which defines {_header(kind.required[0])}" if kind.is_stage else ""
        raise OptsError(f"is {other.with_article}, not {kind.with_article}{hint or wanted}")


def _near_misses(names: Collection[str], methods: Collection[str]) -> list[str]:
    """A misspelt method would silently never be called."""
    by_lower = {method.lower(): method for method in methods}
    return [
        f"{name} would never be called. Did you mean {by_lower[match]}? "
        "If it is a helper, begin its name with an underscore."
        for name in names
        for match in difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.85)
    ]


def stray_hooks(value: Any) -> list[str]:
    """The trainer's methods that a stage module defines, though it is no stage that has them."""
    defined = _own_functions(value) if inspect.ismodule(value) else {}
    offered = _everything_in(value) if defined else {}
    kinds = [kind for kind in KINDS.values() if kind.required and kind.required[0] in offered]
    usable = {name for kind in kinds for name in (*kind.required, *kind.optional)}
    return [name for name in defined if name in METHOD_PARAMETERS and name not in usable]


def has_own(base: type, name: str) -> bool:
    """Whether `base` has a real `name`, rather than none or a placeholder for a stage."""
    return hasattr(base, name) and not getattr(getattr(base, name), "is_placeholder", False)


def _everything_in(holder: Any) -> dict[str, Any]:
    """Unlike `members`, not limited by `__all__`."""
    if isinstance(holder, Mapping):
        return dict(holder)
    return {name: getattr(holder, name, None) for name in dir(holder) if not name.startswith("_")}


def _defined_in(holder: Any) -> dict[str, Any]:
    """The public members, less those that a module's file only imported."""
    offered = _everything_in(holder)
    if not (inspect.ismodule(holder) and hasattr(holder, "__file__")):
        return offered
    home = holder.__name__
    return {k: v for k, v in offered.items() if getattr(v, "__module__", None) == home}


def _own_functions(holder: Any) -> dict[str, Any]:
    return {k: v for k, v in _defined_in(holder).items() if inspect.isfunction(v)}


def _header(name: str) -> str:
    return f"{name}({', '.join(('self', *METHOD_PARAMETERS[name]))})"
