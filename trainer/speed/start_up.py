"""Spares a run the import of Dynamo, which takes as long as torch's own, until it traces."""

import sys
from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer

#: torch imports Dynamo only to hide these from it, and keeps what it made under this name.
_HIDDEN = ("add_param_group", "state_dict", "load_state_dict", "zero_grad")
_KEPT_AS = "__dynamo_disable"


def put_off_importing_dynamo() -> None:
    for name in () if "torch._dynamo" in sys.modules else _HIDDEN:
        method = getattr(Optimizer, name)
        if plain := getattr(method, "__wrapped__", None):
            setattr(plain, _KEPT_AS, _until_imported(method, plain))


def _until_imported(method: Callable[..., Any], plain: Callable[..., Any]) -> Callable[..., Any]:
    def stand_in(*arguments: Any, **keywords: Any) -> Any:
        if "torch._dynamo" not in sys.modules:
            return plain(*arguments, **keywords)
        delattr(plain, _KEPT_AS)
        return method(*arguments, **keywords)

    return stand_in
