"""Lets an ordinary class or factory stand in for a stage, a callback or an algorithm."""

import difflib
import inspect
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import GenericAlias, SimpleNamespace
from typing import Any, Literal

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

from trainer.assembly.blueprint import Blueprint, Part
from trainer.assembly.kinds import METHOD_PARAMETERS
from trainer.engine.data_spec import describe_dataset
from trainer.engine.events import check_listener
from trainer.engine.groups import parameter_groups
from trainer.errors import OptsError
from trainer.opts.component import Component, reference
from trainer.opts.signature import REQUIRED, Option, Signature, first_parameter, read_signature
from trainer.opts.validate import checked_type

#: The default of a required option that `splits` may give instead.
_LEFT_TO_SPLITS = object()

_log = logging.getLogger("modmap")


def adapt_model(factory: Callable[..., Any]) -> Blueprint:
    create = getattr(factory, "create", None)
    if create is not None and "model_name" in read_signature(create).options:
        factory = create

    def init_model(self: Any, /, **options: Any) -> Any:
        return factory(**options)

    return Blueprint({"init_model": Part(init_model, read_signature(factory))})


def adapt_optimizer(factory: Callable[..., Any]) -> Blueprint:
    wants_model = first_parameter(factory) == "model"
    signature, grouping = read_signature(factory, 1), read_signature(parameter_groups, 1).options
    added = {} if wants_model or grouping.keys() & signature.options.keys() else grouping

    def gen_optimizer_fun(self: Any, model: Any, /, **options: Any) -> Any:
        chosen = {name: options.pop(name) for name in added}
        is_grouped = any(value != added[name].default for name, value in chosen.items())
        parameters = parameter_groups(model, **chosen) if is_grouped else model.parameters()
        rest = {name: value for name, value in options.items() if name not in signature.options}
        try:
            return factory(
                model if wants_model else parameters, **signature.keywords(options, rest)
            )
        except ValueError as error:
            if not getattr(factory, "__module__", "").startswith("torch."):
                raise  # The user's own code, whose traceback they need.
            raise OptsError(f"model.optimizer_py: {factory.__name__}: {error}") from None

    extended = Signature({**signature.options, **added}, signature.takes_rest)
    return Blueprint({"gen_optimizer_fun": Part(gen_optimizer_fun, extended)})


def _optimizer_section(options: dict[str, Any], read: set[str]) -> SimpleNamespace:
    """`config.optimizer`, which adds each name that is asked for to `read`."""

    class Section(SimpleNamespace):
        def __getattribute__(self, name: str) -> Any:
            read.update(options if name == "__dict__" else [name])
            return super().__getattribute__(name)

        def __getattr__(self, name: str) -> Any:
            raise _MissingOptionError(
                f"model.optimizer_py: {options['optimizer_type']!r} needs the option {name!r}"
            )

    return Section(**options)


def _check_all_read(name: str, options: Mapping[str, Any], read: set[str]) -> None:
    """A factory has no signature to check its options against, only what it reads."""
    rate = {"lr", "learning_rate"}
    for unread in sorted(options.keys() - read - (rate if rate & read else set())):
        problem = f"model.optimizer_py.{unread}: {name!r} didn't read this option."
        if meant := difflib.get_close_matches(unread, read - options.keys(), n=1, cutoff=0.8):
            raise OptsError(f"{problem} Did you mean {meant[0]!r}?")
        _log.warning(problem)


class _MissingOptionError(OptsError, AttributeError):
    """An AttributeError too, for a factory that reads it with getattr and a default."""


def adapt_config_factory(factory: Callable[..., Any], name: str) -> Blueprint:
    def gen_optimizer_fun(self: Any, model: Any, /, **options: Any) -> Any:
        rates = [options[key] for key in ("lr", "learning_rate") if key in options]
        if len(rates) > 1:
            raise OptsError("model.optimizer_py: lr and learning_rate are one option; give one")
        rate = dict.fromkeys(("lr", "learning_rate"), rates[0]) if rates else {}
        read: set[str] = set()
        section = _optimizer_section({**options, **rate, "optimizer_type": name}, read)
        optimizer = factory(model, SimpleNamespace(optimizer=section))
        _check_all_read(name, options, read)
        return optimizer

    return Blueprint({"gen_optimizer_fun": Part(gen_optimizer_fun, Signature({}, takes_rest=True))})


def adapt_listener_factory(factory: Callable[..., Any]) -> Blueprint:
    """A function that makes a callback or an algorithm stands in for its class."""

    class Made:
        def __new__(cls, /, **options: Any) -> Any:
            made = factory(**options)
            if not hasattr(made, "initialize_object"):
                check_listener(made, f"what {factory.__name__} made: ")
            return made

    return Blueprint({"": Part(Made, read_signature(factory))})


def adapt_input(factory: Callable[..., Any]) -> Blueprint:
    signature = read_signature(factory)
    # The trainer gives these where the opts don't, unless the data set has its own default seed.
    supplied = [name for name in ("split", "seed") if name in signature.options]
    if "seed" in supplied and signature.options["seed"].default is not REQUIRED:
        supplied.remove("seed")

    def arguments(options: Mapping[str, Any], split: str, seed: int = 0) -> dict[str, Any] | None:
        own = {"split": split, "seed": seed}
        splits = options["splits"]
        if splits is None:
            splits = {"train": {}} if options.get("split", "train") else {split: {}}
        if splits.get(split) is None:
            return None
        given = {**options, **splits[split]}
        given |= {name: own[name] for name in supplied if given[name] is None}
        return {k: v for k, v in given.items() if k != "splits" and v is not _LEFT_TO_SPLITS}

    def get_input_dataset(self: Any, split: str, /, **options: Any) -> Any:
        given = arguments(options, split, self.opts["seed"] if "seed" in supplied else 0)
        if given is None:
            return None
        rest = {name: value for name, value in given.items() if name not in signature.options}
        return factory(**signature.keywords(given, rest))

    def get_model_input_fun(self: Any, dataset: Any) -> Any:
        # A resumed run has its spec, and so needn't load a sample that it has trained on.
        return getattr(self, "data_spec", None) or describe_dataset(dataset, may_load_sample=True)

    def gen_input_builder_fun(
        self: Any, dataset: Any, is_train: bool, *, collate: Component = reference("collator")
    ) -> Any:
        return collate and collate.build()

    def check(options: Mapping[str, Any]) -> None:
        if arguments(options, "train") is None:
            raise OptsError('splits needs a "train" entry')
        for split in options["splits"] or ["train"]:
            given = arguments(options, split)
            for name, option in signature.options.items():
                if given is not None and option.default is REQUIRED and name not in given:
                    raise OptsError(f"needs the option {name!r}, for the {split} split at least")

    options = {
        name: replace(option, default=_LEFT_TO_SPLITS) if option.default is REQUIRED else option
        for name, option in signature.options.items()
    }
    options |= {name: replace(options[name], default=None) for name in supplied}
    one_split: dict[str, Any] = {"train": {}}
    options["splits"] = Option(
        "splits", _splits_type(signature), None if "split" in supplied else one_split
    )
    parts = {
        "get_input_dataset": Part(get_input_dataset, Signature(options, signature.takes_rest)),
        "get_model_input_fun": Part(get_model_input_fun, Signature({})),
        "gen_input_builder_fun": Part(
            gen_input_builder_fun, read_signature(gen_input_builder_fun, 3)
        ),
    }
    return Blueprint(parts | _own_input_functions(factory), check=check)


def _own_input_functions(factory: Callable[..., Any]) -> dict[str, Part]:
    """The stage functions that the class has, or else its file. Their `self` is the trainer."""
    parts = {}
    for name in ("get_model_input_fun", "make_predictions", "continue_text"):
        function = getattr(factory, name, getattr(inspect.getmodule(factory), name, None))
        supplied = 1 + len(METHOD_PARAMETERS[name])
        # One of another form is the data set's own business.
        if inspect.isfunction(function) and function.__code__.co_argcount == supplied:
            parts[name] = Part(function, read_signature(function, supplied))
    return parts


def _splits_type(signature: Signature) -> Any:
    """Each split may set any of the data set's own options."""
    fields = {name: checked_type(option) for name, option in signature.options.items()}
    extra: Any = "allow" if signature.takes_rest else "forbid"
    make_type: Any = TypedDict
    configure = with_config(ConfigDict(arbitrary_types_allowed=True, extra=extra))
    split = configure(make_type("options", fields, total=False))
    return GenericAlias(dict, (Literal["train", "val", "test"], split | None))


ADAPTERS = {"model": adapt_model, "optimizer": adapt_optimizer, "input": adapt_input}
