"""Reads a column of dates as days since 1970."""

import itertools
import re
from typing import Any

import numpy as np

from module_maps._extras import import_extra
from module_maps.inputs._tables.file import Table
from module_maps.inputs._tables.numbers import EMPTY, sample_of
from trainer import DataError, OptsError

_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/])\d\d?\3(\d\d){1,2}|\d\d?\.\d\d?\.\d{4}"
    rf"|\d\d?[- ]{_MONTH}[- ](\d\d){{1,2}}|{_MONTH} \d\d?, \d{{4}})([ T]\d\d?:\d\d.*)?"
)
_ISO = "ISO8601"
_DAYS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d/%m/%y", "%m/%d/%y", "%d-%m-%y", "%m-%d-%y", "%d-%b-%y", "%d-%b-%Y", "%d %b %y"),
    *("%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
)
_TIMES = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"
_FORMATS = (_ISO, *map("".join, itertools.product(_DAYS, _TIMES)))


def looks_like_dates(sample: list[str]) -> bool:
    return 2 * sum(bool(_DATE.fullmatch(cell)) for cell in sample) > len(sample)


def read_dates(table: Table, name: str, preferred: str | None, cure: str = "") -> tuple[Any, str]:
    """The days, with NaN for an empty cell, and their format: `preferred` if that fits."""
    column = table.text(name)
    codes, distinct = column.mask(column.isin(EMPTY)).factorize()
    sample = sample_of(column)
    fitting = {preferred: np.isfinite(_days(sample, preferred)).sum()} if preferred else {}
    if not any(fitting.values()):
        fitting = {_ISO: np.isfinite(_days(sample, _ISO)).sum()}
    if not any(fitting.values()) and sample:
        fitting = {each: np.isfinite(_days(sample, each)).sum() for each in _FORMATS}
    most = max(fitting.values())
    readings = {each: _days(distinct, each) for each in fitting if fitting[each] == most > 0}
    readings = readings or {_ISO: _days(distinct, _ISO)}
    best = min(readings, key=lambda each: np.isnan(readings[each]).sum())

    def refusal(is_wrong: np.ndarray, problem: str) -> DataError:
        return table.refusal(name, codes == np.argmax(is_wrong), problem)

    if (is_bad := np.isnan(readings[best])).any():
        raise refusal(is_bad, f"is not a date. Mend the cell, or set input.date_format{cure}.")
    for other, days in readings.items():
        if np.isfinite(days).all() and (differs := days != readings[best]).any():
            raise refusal(
                differs,
                f"may have the day or the month first: set input.date_format to {best!r} or "
                f"{other!r}{cure}.",
            )
    return np.append(readings[best], np.nan)[codes], best


def _days(cells: Any, date_format: str) -> np.ndarray:
    pandas = import_extra("pandas", "tables")
    try:
        moments = pandas.to_datetime(cells, format=date_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise OptsError(f"input.date_format: {error}") from None
    return (moments.tz_localize(None).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D")
