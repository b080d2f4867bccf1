"""What a component offers, before any option has a value."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from trainer.errors import OptsError
from trainer.opts.signature import REQUIRED, Option, Signature


@dataclass(frozen=True)
class Part:
    """One of a stage's functions, or the class or function that is the whole component."""

    target: Callable[..., Any]
    signature: Signature


@dataclass(frozen=True)
class Blueprint:
    parts: dict[str, Part]
    #: Everything else that a stage module declares, such as `whole_batch`.
    traits: Mapping[str, Any] = field(default_factory=dict)
    #: Raises if the validated options don't go together.
    check: Callable[[Mapping[str, Any]], None] | None = None

    @property
    def takes_rest(self) -> bool:
        return any(part.signature.takes_rest for part in self.parts.values())

    def options(self) -> dict[str, Option]:
        """The options of all the parts. One that several parts take has one value for all."""
        options: dict[str, Option] = {}
        for part in self.parts.values():
            for name, option in part.signature.options.items():
                known = options.get(name)
                if known is None or known.default is REQUIRED:
                    options[name] = option
                elif option.default is not REQUIRED and repr(option.default) != repr(known.default):
                    raise OptsError(
                        f"its functions give the option {name!r} two defaults, "
                        f"{known.default!r} and {option.default!r}"
                    )
        return options
