"""Reads numbers as people write them: decimal commas, thousands separators, currencies, units."""

import re
import unicodedata
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np

from module_maps._extras import import_extra
from module_maps.inputs._tables.file import Table, holds_numbers
from trainer import DataError

_WORDS = "na", "n/a", "n.a.", "nan", "null", "none", "nil", "missing", "#n/a", "<na>", "#null!"
_SPREADSHEET_ERRORS = "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?"
#: What stands for an empty cell among numbers and dates. Among categories each is a category.
EMPTY = frozenset(
    {"", "NaN", "NaT", "-", "--", "\u2013", "\u2014", "?", ".", "\\N", *_SPREADSHEET_ERRORS}
    | {spell(word) for word in _WORDS for spell in (str.lower, str.upper, str.title)}
)
#: More different values than this aren't the levels of a category.
FEW = 20

#: How many cells of a column show what it holds, and how many its decimal mark.
_SAMPLE, _VOTES = 500, 40
_CURRENCY = "[$\u00a2-\u00a5\u20a0-\u20bf]"
#: A sign, a currency, the digits, and a unit.
_PARTS = re.compile(
    rf"([-+]?) ?([A-Z]{{0,2}}{_CURRENCY}|(?:USD|EUR|GBP|CHF|JPY) |) ?"
    r"([-+]?[.,]?\d(?:[\d.,' ]*\d)?\.?(?:[eE][-+]?\d+)?) ?((?:[^\d\s.,][^\d]{0,11}[23]?)?)"
)


def _number_pattern(mark: str, thousands: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}({thousands}\d{{2,3}})*{thousands}\d{{3}}|\d{{1,3}}([ ']\d{{3}})+"
    return rf"[-+]?((({whole})({mark}\d*)?|{mark}\d+)([eE][-+]?\d+)?|(?i:inf|infinity))"


_PATTERNS = {".": _number_pattern(r"\.", ","), ",": _number_pattern(",", r"\.")}


def sample_of(column: Any) -> list[str]:
    """Some of the filled cells, from all over a column of text."""
    if holds_numbers(column):
        return []
    sample = [cell for cell in _spread(column) if cell not in EMPTY]
    is_enough = len(column) <= _SAMPLE or 2 * len(sample) > _SAMPLE
    return sample if is_enough else _spread(column[~column.isin(EMPTY)])


def _spread(column: Any) -> list[str]:
    rows = np.linspace(0, len(column) - 1, min(len(column), _SAMPLE), dtype=np.int64)
    return column.array[rows].to_numpy().tolist()


def looks_numeric(sample: list[str]) -> bool:
    """Generously, so that a typo makes an error and not a column of categories."""
    if _are_bare(sample):
        return True
    units = {cell: _unit(cell) for cell in set(sample)}
    usual = {("", ""), _usual_unit(sample)}
    numbers = {cell for cell, unit in units.items() if unit in usual}
    if len(units) > FEW:
        numbers = {cell for cell, unit in units.items() if unit is not None}
    is_most_cells = 2 * sum(cell in numbers for cell in sample) >= len(sample)
    return bool(numbers) and (is_most_cells or 2 * len(numbers) > len(units))


def has_leading_zeros(sample: list[str]) -> bool:
    return all(map(str.isdecimal, sample)) and any(re.match(r"0\d", cell) for cell in sample)


def are_codes(sample: list[str]) -> bool:
    """Digits padded to one width, such as 007 and 120."""
    return has_leading_zeros(sample) and len(set(map(len, sample))) == 1


def unit_of(column: Any) -> str:
    return "".join(_usual_unit(sample_of(column)))


def mark_shown_in(table: Table) -> str | None:
    """The decimal mark, if the table's cells show one and only one."""
    marks: set[str] = set()
    for column in table.columns:
        if looks_numeric(sample := sample_of(column)):
            marked = sorted({cell for cell in sample if "." in cell or "," in cell})
            for parts in filter(None, map(_PARTS.fullmatch, map(_plain, marked[:_VOTES]))):
                fitting = [m for m, each in _PATTERNS.items() if re.fullmatch(each, parts[3])]
                marks.update(fitting if len(fitting) == 1 else ())
    return marks.pop() if len(marks) == 1 else None


class NumberReader:
    def __init__(self, table: Table) -> None:
        self.table = table

    def read(self, name: str, cure: str = "", trained_unit: str = "") -> np.ndarray:
        """In float64, with NaN for an empty cell. `cure` ends the message about a bad cell."""
        column = self.table.column(name)
        if holds_numbers(column):
            return column.to_numpy(np.float64, copy=True, na_value=np.nan)
        if trained_unit and (unit := unit_of(column)) not in ("", trained_unit):
            raise DataError(
                f"{self.table.path}: the column {name!r} is in {unit}, but the model learnt it in "
                f"{trained_unit}"
            )
        column = column.mask(column.isin(EMPTY))
        mark = self._usual_mark or ("." if self.table.sep != ";" else None)
        if mark == "." or (mark == "," and not column.str.contains(".", regex=False).any()):
            try:
                return _cast(column.str.replace(",", ".") if mark == "," else column)
            except ValueError:
                pass
        return self._read_formatted(name, column, cure)

    @cached_property
    def _usual_mark(self) -> str | None:
        return self.table.decimal or mark_shown_in(self.table)

    def _read_formatted(self, name: str, column: Any, cure: str) -> np.ndarray:
        codes, distinct = column.factorize()
        written = distinct.to_series().reset_index(drop=True)
        prefix, suffix = _usual_unit(sample_of(column.dropna()))
        cells, has_unit = _without_unit(written, prefix, suffix)
        fits = {
            mark: cells.str.fullmatch(pattern).to_numpy(bool) & has_unit
            for mark, pattern in _PATTERNS.items()
        }

        def refusal(is_wrong: np.ndarray, problem: str) -> DataError:
            return self.table.refusal(name, codes == np.argmax(is_wrong), problem)

        lead = int(fits["."].sum()) - int(fits[","].sum())
        mark = self.table.decimal or ("." if lead > 0 else "," if lead < 0 else self._usual_mark)
        if mark is None:
            unclear = cells.str.contains("[.,]" if self.table.sep == ";" else ",").to_numpy(bool)
            if (unclear := unclear & fits["."] & fits[","]).any():
                raise refusal(
                    unclear,
                    "may have a decimal mark or a thousands separator. Name the file's decimal "
                    "mark: input.decimal=. or input.decimal=,",
                )
            mark = "."
        other = "," if mark == "." else "."
        if not fits[mark].all():
            why = f" in {prefix}{suffix}, as the others are" if prefix or suffix else ""
            if fits[other][np.argmin(fits[mark])]:
                why = f" if the decimal mark (input.decimal) is {mark!r}"
            raise refusal(~fits[mark], f"is not a number{why}. Mend or empty the cell{cure}.")
        values = _cast(cells.str.replace(f"[ '{other}]", "", regex=True).str.replace(",", "."))
        # A spreadsheet stores 5% as 0.05. The code of an empty cell is -1.
        return np.append(values / 100 if suffix == "%" else values, np.nan)[codes]


def _cast(cells: Any) -> np.ndarray:
    """By Arrow, which is many times faster than pandas.to_numeric and rounds correctly."""
    arrow = import_extra("pyarrow", "tables")
    arrow.array(cells[:_SAMPLE]).cast("float64")  # Failing for a whole column is slow.
    return np.array(arrow.array(cells).cast("float64"))


def _plain(cell: str) -> str:
    """In ASCII's digits, signs and spaces. Accountants write -5 as (5)."""
    cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").replace("\u2019", "'")
    return f"-{cell[1:-1]}" if cell[:1] == "(" and cell[-1:] == ")" else cell


def _are_bare(sample: list[str]) -> bool:
    """The usual case, in one match: a table may have thousands of columns."""
    return bool(
        re.fullmatch(r"(-?\d++([.,]\d++)?+([eE][-+]?\d++)?+\0)++", "\0".join([*sample, ""]))
    )


def _unit(cell: str) -> tuple[str, str] | None:
    """What comes before the number and after it. None if the cell has no number."""
    parts = _PARTS.fullmatch(_plain(cell))
    if not parts or not any(re.fullmatch(each, parts[3]) for each in _PATTERNS.values()):
        return None
    return parts[2].strip(), parts[4]


def _usual_unit(sample: list[str]) -> tuple[str, str]:
    """That of most of the different cells, so that neither 1st, 2nd, 3rd nor a typo has one."""
    distinct = set() if _are_bare(sample) else set(sample)
    for unit, count in Counter(map(_unit, distinct)).items():
        if unit and 2 * count > len(distinct) and unit[1] not in ("-", "+"):
            return unit
    return "", ""


def _without_unit(cells: Any, prefix: str, suffix: str) -> tuple[Any, np.ndarray]:
    """And whether each has the unit. A currency may be left out."""
    is_unusual = cells.str.contains(r"[^ -~]|^\(").to_numpy(bool)
    if is_unusual.any():
        cells = cells.mask(is_unusual, cells[is_unusual].map(_plain))
    has_unit = np.ones(len(cells), dtype=bool)
    if prefix:
        cells = cells.str.replace(rf"^([-+]?) ?{re.escape(prefix)} ?", r"\1", regex=True)
    if suffix:
        if not re.fullmatch(_CURRENCY, suffix):
            has_unit = cells.str.endswith(suffix).to_numpy(bool)
        cells = cells.str.removesuffix(suffix).str.rstrip()
    return cells, has_unit
