"""Names of weights and modules as the plain model has them, compiled or not."""

from collections import OrderedDict
from collections.abc import Mapping
from typing import Any


def plain_name(name: str) -> str:
    """`torch.compile` wraps a module, and holds it as `_orig_mod`."""
    return ".".join(part for part in name.split(".") if part != "_orig_mod")


def plainly_named(state: Mapping[str, Any]) -> dict[str, Any]:
    return {plain_name(name): value for name, value in state.items()}


def named_like(own: Mapping[str, Any], state: Mapping[str, Any]) -> dict[str, Any]:
    """`state`, ready to load into the model whose `state_dict` is `own`."""
    live = {plain_name(name): name for name in own}
    named: Any = OrderedDict((live.get(k, k), v) for k, v in plainly_named(state).items())
    # A module that isn't told the version of its state may convert it as if it were old.
    named._metadata = getattr(own, "_metadata", None)
    return named
