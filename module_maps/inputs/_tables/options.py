"""The types of the options of the inputs that read tables."""

from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator, NonNegativeInt

from module_maps.inputs._tables.header import Header

#: YAML reads the name of a column such as 2024 as a number.
Name = Annotated[str, BeforeValidator(lambda name: str(name) if type(name) is int else name)]
Names = Annotated[
    tuple[Name, ...], BeforeValidator(lambda given: [given] if type(given) in (str, int) else given)
]
Decimal = Literal[".", ","] | None
Sheet = NonNegativeInt | str | None


class Layout(NamedTuple):
    """The options that say how a file was saved."""

    sep: str | None
    decimal: str | None
    header: Header
    encoding: str | None
    sheet: str | int | None
