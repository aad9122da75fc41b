"""Station tables, long or wide, as a Dataset with a time axis."""

import re
from collections.abc import Sequence
from itertools import combinations
from math import prod
from os import PathLike, fspath

import numpy as np
import pandas as pd
import xarray as xr

from daskreg.errors import InputError, TooLargeError
from daskreg.labels import table_cells as cells
from daskreg.labels.selection import select_variables
from daskreg.labels.table_files import read_cells
from daskreg.labels.table_times import Columns, find_times

TIME = "time"

_MOST_VALUES = 500_000_000
_CODE_NAME = re.compile(r"(^|[_ ])(id|code|number|no)$|^(station|site|stn|wmo|wban)$", re.IGNORECASE)
_KEY_NAME = re.compile(r"station|site|sensor|location|member|stn|(^|[_ ])(id|code)$", re.IGNORECASE)
_PLACE_NAMES = {"lat", "latitude", "lon", "long", "longitude", "elevation", "elev", "altitude", "alt"}
_AXIS_NAMES = {*_PLACE_NAMES, "level", "plev", "depth", "height", "x", "y"}
_VARIABLE_NAMES = {"variable", "element", "parameter", "quantity"}


def read_table(
    path: str | PathLike[str],
    *,
    time_column: str | None = None,
    keys: str | Sequence[str] | None = None,
    variables: str | Sequence[str] | None = None,
    columns: str | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    na_values: str | float | Sequence[str | float] | None = None,
    encoding: str = "utf-8-sig",
) -> xr.Dataset:
    """Read a CSV or Parquet table as a Dataset along `time`, with NaN where a station has no value.

    Parameters
    ----------
    time_column : the column of dates, years or step numbers. By default the finest column of dates, or else the
        columns year, month, day, hour and minute. Times with a zone become UTC.
    keys : in a long table, the columns that tell the rows of one time apart, such as the station. Each becomes
        a dimension. By default the fewest that do.
    variables : the columns to read, or the names in a `variable` column. By default all the numeric ones.
    columns : in a wide table of one quantity, the name of the dimension that its columns form, such as
        "station". By default each column is a variable of its own.
    date_format : the form of the dates, such as "%d/%m/%Y". Needed where their order is ambiguous.
    decimal : "." or ",". Needed where no number shows which it is.
    na_values : further markers of a missing value, such as -999.
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"decimal must be '.' or ',', not {decimal!r}.")
    if not isinstance(path, str | PathLike):
        raise InputError(f"read_table takes a path or a URL, not a {type(path).__name__}.")
    table, separator = read_cells(fspath(path), encoding)
    wanted, key_names = _names(variables), _names(keys)
    # Where a column names the variables, they can be picked only from the result.
    stacked = any(name.lower() in _VARIABLE_NAMES for name in table) and not set(wanted) & set(table)
    picked, wanted = (wanted, []) if stacked else ([], wanted)
    if absent := [name for name in (*_names(time_column), *key_names, *wanted) if name not in table]:
        raise InputError(f"{path} has no column {absent[0]!r}. Its columns are {list(table)}.")
    codes = None if na_values is None else list(map(str, np.ravel(np.array(na_values, object))))
    markers = cells.MARKERS | {code.lower() for code in codes or ()}
    text = {name: _without(column, markers) for name, column in table.items() if _is_text(column)}
    decimal = decimal or (cells.decimal_mark(list(text.values()), separator) if text else ".")
    numbers = {name: column.astype(float) for name, column in table.items() if column.dtype.kind in "iuf"}
    for name, column in text.items():
        parsed = cells.as_numbers(column, decimal)
        if 2 * parsed.count() > column.count() or name in wanted or cells.looks_like_numbers(column):
            numbers[name] = parsed

    times, time_columns = find_times(table, text, numbers, time_column, date_format)
    candidates = [name for name in numbers if name not in time_columns and not _is_row_number(name)]
    measured = pd.DataFrame({name: numbers[name] for name in candidates}, table.index)
    if len(undated := table[times.isna() & measured.notna().any(axis=1)]):
        place = cells.first_place(undated[time_columns[0]])
        raise InputError(f"A row with values has no readable time: {place}. Correct or remove it, or give date_format.")
    table, times = table[times.notna()], times.dropna()
    key_names = key_names or _find_keys(table.drop(columns=time_columns), times, numbers)
    levels = [_key_labels(table[name], numbers, times) for name in key_names]
    others = measured.loc[table.index].drop(columns=key_names, errors="ignore")
    fixed = [name for name in others if _describes_stations(others[name], levels)]
    if not (names := [name for name in wanted or others if name not in (*key_names, *fixed)]):
        raise InputError(f"{path} has no numeric column beside its time. Its columns are {list(table)}.")

    values = {}
    for name in names:
        if name not in numbers:
            raise InputError(f"Column {name!r} holds {table[name].dtype} values, not numbers.")
        values[name] = _measurements(numbers[name][table.index], text.get(name), codes, str(decimal))
    data = _to_dataset(pd.DataFrame(values), others[fixed], [times.rename(TIME), *levels])
    data = select_variables(_unstacked(data), picked)
    return data.to_dataarray(columns, name="value").transpose(TIME, ...).to_dataset() if columns else data


def _names(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def _is_text(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.StringDtype)


def _is_row_number(name: str) -> bool:
    return name.startswith("Unnamed: ") or name.lower() in ("index", "rownames")


def _without(column: pd.Series, markers: frozenset[str]) -> pd.Series:
    return column.mask(column.isin([cell for cell in column.dropna().unique().tolist() if cell.lower() in markers]))


def _find_keys(labels: pd.DataFrame, times: pd.Series, numbers: Columns) -> list[str]:
    """The fewest label columns that tell apart the rows of each time, or else those that come closest."""
    distinct = ~labels.assign(**{"": times}).duplicated()
    labels, times = labels[distinct], times[distinct]
    names = [name for name in labels if _KEY_NAME.search(name) or (name not in numbers and _is_text(labels[name]))]
    names.sort(key=lambda name: not _KEY_NAME.search(name))
    # A level may also be a measurement, which would leave most of its grid empty.
    axes = [name for name in numbers if name.lower() in _AXIS_NAMES and name in labels]
    names += [name for name in axes if labels[name].nunique() * times.nunique() <= 4 * len(labels)]
    names = [name for name in names if 1 < labels[name].nunique() < len(labels)]
    best: list[str] = []
    fewest = int(times.duplicated().sum())
    for size in (1, 2, 3):
        for chosen in combinations(names, size) if fewest else ():
            repeats = int(labels[list(chosen)].assign(**{"": times}).duplicated().sum())
            # A column that explains only a few repeats, such as a quality flag, is no dimension.
            if 2 * repeats < fewest and fewest - repeats > len(times) // 20:
                best, fewest = list(chosen), repeats
    return best


def _describes_stations(column: pd.Series, levels: list[pd.Series]) -> bool:
    """Whether it is a position or a code number, with one value for each station."""
    if not (column.name.lower() in _PLACE_NAMES or _CODE_NAME.search(column.name)):
        return False
    return bool((column.groupby(levels).nunique().max() if levels else column.nunique()) == 1)


def _measurements(numbers: pd.Series, text: pd.Series | None, codes: list[str] | None, decimal: str) -> pd.Series:
    if text is not None and len(stray := text[numbers.index][numbers.isna()].dropna()):
        raise InputError(
            f"Not a number with the decimal mark {decimal!r}: {cells.first_place(stray)}. If it marks a missing "
            f"value, pass na_values=[{stray.iloc[0]!r}]; otherwise correct it, or read other variables."
        )
    if codes is None:
        cells.check_sentinels(numbers)
    return numbers.mask(numbers.isin(cells.as_numbers(pd.Series(codes or [], dtype="string"), ".")))


def _key_labels(column: pd.Series, numbers: Columns, times: pd.Series) -> pd.Series:
    if len(blank := column[column.isna()]):
        raise InputError(f"Line {blank.index[0]} has no {column.name!r}. Fill it in, or remove the row.")
    if not _is_text(column):
        return column
    if column.name.lower() in _AXIS_NAMES and column.name in numbers:
        return _whole(_measurements(numbers[column.name][column.index], column, [], "."))
    cells.check_spellings(column, times)
    return column.astype(object)


def _whole(labels: pd.Series) -> pd.Series:
    return labels.astype(int) if labels.dtype.kind == "f" and (labels == np.rint(labels)).all() else labels


def _to_dataset(values: pd.DataFrame, fixed: pd.DataFrame, index: list[pd.Series]) -> xr.Dataset:
    """`index` labels each row of `values`, time first. The columns of `fixed` become coordinates."""
    dims = [str(level.name) for level in index]
    if TIME in (*values, *dims[1:]):
        raise InputError("The column 'time' is not the table's time. Pass time_column='time', or read other variables.")
    rows = pd.concat([_whole(index[0]), *index[1:], values, fixed], axis=1).drop_duplicates([*dims, *values])
    if len(repeated := rows[rows.duplicated(dims)]):
        place = ", ".join(f"{dim}={repeated[dim].iloc[0]}" for dim in dims)
        raise InputError(
            f"Line {repeated.index[0]} repeats {place} with other values. "
            "Remove one of the rows, or name the columns that tell them apart with keys."
        )
    sizes = rows[dims].nunique().to_dict()
    if prod(sizes.values()) * len(values.columns) > _MOST_VALUES:
        raise TooLargeError(
            f"The table's {len(rows):,} rows span a grid of {sizes}, which would hold over {_MOST_VALUES:,} values. "
            "Round the times to a common step, or read fewer stations or variables."
        )
    data: xr.Dataset = rows.set_index(dims).sort_index().to_xarray()
    data = data.assign_coords({dim: data[dim].astype(str) for dim in dims if data[dim].dtype == object})
    common = [dim for dim in dims if dim == TIME or dim.lower() in _VARIABLE_NAMES]
    return data.assign_coords({name: data[name].max(common).variable for name in fixed})


def _unstacked(data: xr.Dataset) -> xr.Dataset:
    """A variable for each name along a dimension of variables, if there is one."""
    named = [dim for dim in data.dims if str(dim).lower() in _VARIABLE_NAMES]
    return next(iter(data.data_vars.values())).to_dataset(named[0]) if named and len(data.data_vars) == 1 else data
