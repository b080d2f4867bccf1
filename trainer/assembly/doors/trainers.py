"""`get_trainer`: an assembled trainer, or any other that `_trainer_` names, given its config."""

import dataclasses
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

from pydantic import BaseModel

from trainer.assembly.graft import graft
from trainer.assembly.lookup import Found
from trainer.assembly.resolve import find_trainer, resolve
from trainer.base import BaseTrainer
from trainer.errors import OptsError
from trainer.opts.interpolate import interpolate
from trainer.opts.load import OptsLike, load_config, load_opts
from trainer.opts.settings import TRAINER_KEY
from trainer.opts.signature import Option, is_record, read_signature
from trainer.opts.tree import Node
from trainer.opts.validate import validate

_ASSEMBLY_KEYS = (TRAINER_KEY, "module_maps", "import_paths")


@runtime_checkable
class Trainer(Protocol):
    def run(self) -> Any: ...


def get_trainer(opts: OptsLike, overrides: Sequence[str] = ()) -> Any:
    """A trainer, ready to `run()`. `overrides` are `key=value`, as on the command line."""
    tree = load_config(opts, overrides)
    found = find_trainer(tree)
    if found is None or is_assembled(found):
        return graft(resolve(load_opts(opts, overrides)))()
    trainer = found.value(config=promoted(tree, config_type(found)))
    if not isinstance(trainer, Trainer):
        raise OptsError(f"{TRAINER_KEY}: {found.reference} gave {trainer!r}, which has no run()")
    return trainer


def is_assembled(found: Found) -> bool:
    return inspect.isclass(found.value) and issubclass(found.value, BaseTrainer)


def config_type(found: Found) -> type:
    place = f"{TRAINER_KEY}: {found.reference.short_name!r}"
    parameters = inspect.signature(found.value).parameters if callable(found.value) else {}
    if list(parameters) != ["config"] or parameters["config"].kind not in (
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        inspect.Parameter.KEYWORD_ONLY,
    ):
        raise OptsError(
            f"{place} must be a subclass of BaseTrainer, or take just one parameter, config; "
            f"its signature is ({', '.join(map(str, parameters.values()))})"
        )
    signature = read_signature(found.value)
    wanted: Any = found.extras.get("args_cls") or signature.config_type
    wanted = wanted or signature.options["config"].annotation  # A trainer that is a dataclass.
    if not is_record(wanted):
        raise OptsError(f"{place}: config needs a type annotation: a dataclass or a pydantic model")
    return wanted


def promoted(tree: Node, record: type) -> Any:
    interpolate(tree, tree, ())
    fields = read_signature(record).options
    own = {key: node for key, node in tree.children() if key in fields or key not in _ASSEMBLY_KEYS}
    config = validate(Option("config", record), Node(own, tree.source), ())
    if unset := list(_unset(config, "")):
        raise OptsError(*(f"{path}: is marked ??? and needs a value" for path in unset))
    return config


def _unset(value: Any, path: str) -> Iterator[str]:
    """OmegaConf's MISSING may be a field's default."""
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        for name in read_signature(type(value)).options:
            yield from _unset(getattr(value, name), f"{path}.{name}".lstrip("."))
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _unset(item, f"{path}.{key}")
    elif isinstance(value, str) and value == "???":
        yield path
