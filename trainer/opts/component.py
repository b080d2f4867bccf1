"""What the core and stages receive in place of a reference: a component with its options bound."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

from trainer.opts.frozen import FrozenDict
from trainer.opts.reference import Reference
from trainer.opts.settings import Settings
from trainer.opts.signature import first_parameter


@dataclass(frozen=True)
class Component:
    """A class or function that the opts named, and the validated options that go with it."""

    reference: Reference
    target: Callable[..., Any]
    keywords: dict[str, Any]

    @property
    def first_parameter(self) -> str | None:
        """Its name says what the component is made from: "optimizer", for torch's schedulers."""
        return first_parameter(self.target)

    def declared(self, name: str) -> Any:
        """What the class or function sets under that name, or else its file; None if neither."""
        return getattr(self.target, name, getattr(inspect.getmodule(self.target), name, None))

    def build(self) -> Any:
        """A new instance of a class; for a function, the function with its options filled in."""
        if inspect.isclass(self.target):
            return self.target(**self.keywords)
        return functools.partial(self.target, **self.keywords) if self.keywords else self.target


@dataclass(frozen=True)
class ReferenceOption:
    """The default of an option that names another component."""

    kind: str
    default: str | None


def reference(kind: str, default: str | None = None) -> Component:
    """Declare an option that names a component: `loss: Component = reference("loss", "...")`.

    The stage receives a `Component`, or None if there is no default and the opts name none.
    """
    return cast(Component, ReferenceOption(kind, default))


@dataclass(frozen=True)
class Experiment:
    """All that an assembled class remembers of its opts."""

    opts: FrozenDict
    #: The part of them that is only defaults, with the names of the components.
    defaults: dict[str, Any]
    settings: Settings
    #: The meters, algorithms and callbacks, by kind.
    components: dict[str, list[Component]]
    #: Whether the forward pass couples the samples of a batch.
    whole_batch: bool
    #: A checksum of each of the user's own source files that the opts led to, by path.
    source_checksums: dict[str, str]
    #: Makes the user's files importable again, in place of another experiment's.
    activate_imports: Callable[[], None] = field(repr=False)
    #: Raises unless the given opts are this experiment's.
    check_same: Callable[[Any], None] = field(repr=False)
    #: Given the trainer and `run`'s arguments, what another process needs to do the same.
    pack: Callable[[Any, dict[str, Any]], bytes] = field(repr=False)
