"""How large opts may be: far above real use, and low enough to refuse a runaway at once."""

from typing import Any

from trainer.errors import OptsError

MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 32
#: With every parent file, YAML alias and interpolation spelt out.
MAX_VALUES, MAX_CHARACTERS = 100_000, 2_000_000
#: The entries of `extends`, over all the files.
MAX_PARENTS = 100
#: How often `${` occurs, and the length of all the values in which it does: they parse slowly.
MAX_INTERPOLATIONS, MAX_INTERPOLATIONS_IN_A_VALUE = 1_000, 100
MAX_INTERPOLATED_CHARACTERS = 20_000
MAX_COMPONENTS = 250

TOO_DEEP = f"opts are nested at most {MAX_DEPTH} deep, and nothing in them may contain itself"
TOO_MANY = f"opts hold at most {MAX_VALUES:,} keys and values, with all that they repeat spelt out"
TOO_LONG = f"opts hold at most {MAX_CHARACTERS:,} characters, with all that they repeat spelt out"


class LimitError(OptsError):
    """Ends the reading at once, where any other problem is gathered with the rest."""


class Tally:
    """The size of the opts so far."""

    def __init__(self) -> None:
        self._values = self._characters = 0

    def add(self, value: Any, path: tuple[Any, ...]) -> str | None:
        """Count one value and its key, but not its children. Gives the limit that it passes."""
        self._values += 1
        if isinstance(value, str):
            self._characters += len(value)
        if path and isinstance(path[-1], str):
            self._values += 1
            self._characters += len(path[-1])
        if len(path) > MAX_DEPTH:
            return TOO_DEEP
        if self._values > MAX_VALUES:
            return TOO_MANY
        return TOO_LONG if self._characters > MAX_CHARACTERS else None
