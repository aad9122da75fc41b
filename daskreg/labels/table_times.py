"""The time of each row of a table. A date that could be read in two ways is an error, never a guess."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from daskreg.errors import InputError
from daskreg.labels.table_cells import distinct_cells, first_place

Columns = Mapping[str, pd.Series]

_PART_NAMES = {
    "year": ("year", "yr", "yyyy"),
    "month": ("month", "mon", "mo"),
    "day": ("day", "dy"),
    "hour": ("hour", "hr"),
    "minute": ("minute",),
    "second": ("second",),
}
_BESIDE_YYYY = {"mm": "month", "dd": "day", "hh": "hour"}  # elsewhere, mm is rain
_UNITS_IN_A_DAY = {"hour": 24, "minute": 1440, "second": 86400}
_TIME_NAME = re.compile(r"((decimal|calendar|water)[ _]?)?(time(stamp)?|date(time)?|years?|yr|month|day|yyyy\w*)", re.I)
_TIME_IN_NAME = re.compile(r"time|date|year|month|day", re.IGNORECASE)

_CLOCK = r"(?:[ T,]+(\d{1,2}:\d{2}.*))?"
_YEAR_FIRST = rf"\d{{4}}[-/.]\d{{1,2}}(?:[-/.]\d{{1,2}}(?:T\d\d)?)?{_CLOCK}"
_YEAR_LAST = rf"(?:(\d{{1,2}})[-/.] ?)?(\d{{1,2}})[-/.] ?(\d{{4}}){_CLOCK}"
_SHORT_YEAR = rf"\d{{1,2}}[-/.]\d{{1,2}}[-/.]\d\d{_CLOCK}|(\d{{1,2}}[- ])?[A-Za-z]{{3}}[- ]\d\d"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*"
_NAMED_MONTH = rf"(?=.*\d{{4}})[\w ,./-]*\b{_MONTH}\b[\w ,.:/+-]*"


def find_times(
    table: pd.DataFrame, text: Columns, numbers: Columns, time_column: str | None, date_format: str | None
) -> tuple[pd.Series, list[str]]:
    """Each row's time, and the columns that describe it. `text` and `numbers` hold the columns of those kinds."""
    found = _columns_of_times(table, text, numbers, time_column, date_format)
    best = max(found, key=lambda name: found[name].nunique())
    names, parts = _parts(table, text, numbers)
    times, used = found[best], [best, *found, *names.values()]
    if best == names.get("year") and "month" in parts:
        fields = {part: parts[part] for part in ("year", "month", "day") if part in parts}
        times = pd.to_datetime(pd.DataFrame({"day": 1} | fields), errors="coerce")
    if times.dtype.kind == "M" and (times.dropna().dt.normalize() == times.dropna()).all():
        since_midnight, clock_columns = _clock(text, parts)
        times, used = times + since_midnight, used + clock_columns
    return times, list(dict.fromkeys(used))


def _columns_of_times(
    table: pd.DataFrame, text: Columns, numbers: Columns, time_column: str | None, date_format: str | None
) -> Columns:
    found, doubtful = {}, {}
    for name in [time_column] if time_column else table:
        if table[name].dtype.kind == "M":
            found[name] = pd.to_datetime(table[name], utc=True).dt.tz_localize(None)
        elif name in text and date_format and (dates := _as_dates(text[name], date_format)).count():
            found[name] = dates
        elif name in text and _looks_like_dates(text[name]):
            found[name] = _as_dates(text[name], date_format)
        elif name in numbers and (time_column or _TIME_NAME.fullmatch(name)):
            if (dates := _numbers_as_times(numbers[name])) is not None or time_column:
                found[name] = numbers[name] if dates is None else dates
        elif name in numbers and _TIME_IN_NAME.search(name) and (dates := _numbers_as_times(numbers[name])) is not None:
            doubtful[name] = dates  # obs_year holds years, but yearly_rain may only look so
    if not found and len(doubtful) != 1:
        raise InputError(
            f"Found no column of dates among {list(table)}. Name it with time_column, and its form with date_format. "
            "A spreadsheet's day numbers, such as 44256, have to be saved as dates."
        )
    return found or doubtful


def _parts(table: pd.DataFrame, text: Columns, numbers: Columns) -> tuple[dict[str, str], Columns]:
    """The column that holds each of year, month, day and so on, and its numbers."""
    known = {name: part for part, names in _PART_NAMES.items() for name in names}
    known |= _BESIDE_YYYY if "yyyy" in map(str.lower, table) else {}
    names, parts = {}, {}
    for name in table:
        part = known.get(name.lower())
        if part and name in numbers:
            names[part], parts[part] = name, numbers[name]
        elif part == "month" and name in text and text[name].str.fullmatch(rf"(?i){_MONTH}\.?").mean(skipna=True) > 0.5:
            by_name = {month: number for number, month in enumerate(_MONTHS, 1)}
            names[part], parts[part] = name, text[name].str[:3].str.lower().map(by_name).astype(float)
    return names, parts


def _clock(text: Columns, parts: Columns) -> tuple[pd.Series | pd.Timedelta, list[str]]:
    """The time of day, from a column such as 14:30, which is then named, or from those of hours and minutes."""
    for name, column in text.items():
        if column.count() and all(re.fullmatch(r"\d{1,2}:\d\d(:\d\d)?", cell) for cell in column.dropna()):
            return pd.to_timedelta(column.where(column.str.count(":") == 2, column + ":00")), [name]
    elapsed = pd.Timedelta(0)
    for part in filter(parts.__contains__, _UNITS_IN_A_DAY) if "hour" in parts else ():
        if len(wrong := parts[part][(parts[part] < 0) | (parts[part] > _UNITS_IN_A_DAY[part])]):
            raise InputError(
                f"Line {wrong.index[0]} has {wrong.iloc[0]:g} in column {wrong.name!r}, which is no {part} of a day. "
                "Write the time of day as 14:30."
            )
        elapsed += pd.to_timedelta(parts[part], unit=part)
    return elapsed, []


def _looks_like_dates(column: pd.Series) -> bool:
    sample = distinct_cells(column.dropna().iloc[:2000]).iloc[:200]
    forms = f"{_YEAR_FIRST}|{_YEAR_LAST}|{_SHORT_YEAR}|{_NAMED_MONTH}"
    is_date = [
        bool(re.fullmatch(forms, cell, re.IGNORECASE)) and not re.fullmatch(r"\d+\.\d+", cell) for cell in sample
    ]
    return 2 * sum(is_date) > len(sample)


def _as_dates(column: pd.Series, date_format: str | None) -> pd.Series:
    """Dates in UTC without a time zone, and NaT wherever a cell is not one."""
    distinct = distinct_cells(column)
    if date_format is not None:
        return _spread(column, distinct, _to_datetime(distinct, date_format))
    if len(short := distinct[distinct.str.fullmatch(_SHORT_YEAR)]):
        raise InputError(
            f"The year and the order of a date cannot be told: {first_place(short)}. "
            "Give its form, as in date_format='%d/%m/%y'."
        )
    text = distinct.copy()
    if (year_last := distinct.str.fullmatch(_YEAR_LAST)).any():
        text[year_last] = _year_first(distinct[year_last])
    dates = _to_datetime(text.where(text.str.fullmatch(_YEAR_FIRST)), "ISO8601")
    others = text[dates.isna()]
    others = others[[bool(re.fullmatch(f"{_YEAR_FIRST}|{_NAMED_MONTH}", cell, re.IGNORECASE)) for cell in others]]
    # The lenient parser would swap an impossible month with its day.
    others = others[~others.str.match(r"\d{4}[-/.](1[3-9]|[2-9]\d)")]
    return _spread(column, distinct, dates.fillna(_to_datetime(others, "mixed")))


def _spread(column: pd.Series, distinct: pd.Series, parsed: pd.Series) -> pd.Series:
    return parsed.set_axis(distinct).reindex(column).set_axis(column.index).rename(column.name)


def _to_datetime(text: pd.Series, form: str) -> pd.Series:
    return pd.to_datetime(text, format=form, utc=True, errors="coerce").dt.tz_localize(None).dt.as_unit("us")


def _year_first(text: pd.Series) -> pd.Series:
    """Rewrite dates that end in their year, provided that some day past the twelfth shows their order."""
    parts = text.str.extract(f"^{_YEAR_LAST}$")
    first, second = parts[0].astype(float), parts[1].astype(float)
    day_first, month_first = (first > 12).any(), (second > 12).any()
    if day_first == month_first and len(unequal := text[first.notna() & (first != second)]):
        raise InputError(
            f"The order of day and month cannot be told: {first_place(unequal)}. "
            "Give it with date_format='%d/%m/%Y' or date_format='%m/%d/%Y'."
        )
    day, month = (parts[1], parts[0]) if month_first else (parts[0].fillna("1"), parts[1])
    return parts[2] + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + (" " + parts[3]).fillna("")


def _numbers_as_times(numbers: pd.Series) -> pd.Series | None:
    """Years as they are, and 202401 or 20240131 as dates. None for any other numbers."""
    known = numbers.dropna()
    if len(known) and known.between(1000, 3000).all():
        return numbers
    for digits, form in ((6, "%Y%m"), (8, "%Y%m%d"), (10, "%Y%m%d%H"), (12, "%Y%m%d%H%M")):
        if len(known) and (known == np.rint(known)).all() and (known // 10 ** (digits - 4)).between(1000, 3000).all():
            dates = _to_datetime(known.astype("int64").astype(str), form)
            return dates.reindex(numbers.index) if dates.notna().all() else None
    return None
