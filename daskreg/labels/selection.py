"""Selecting variables by name, and labels by texts such as "time=1979:2010"."""

import re
from collections.abc import Hashable, Sequence
from difflib import get_close_matches
from typing import TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from daskreg.errors import InputError
from daskreg.maths.tensor import Array

_Data = TypeVar("_Data", bound=xr.Dataset | xr.DataArray)
_NUMBER = re.compile(r"\s*[-+]?\d+\.?\d*\s*")


def select_variables(data: xr.Dataset, names: Sequence[str]) -> xr.Dataset:
    if absent := [name for name in names if name not in data.data_vars]:
        raise InputError(f"There is no variable {absent[0]!r}. The data has {list(data.data_vars)}.")
    return data[list(names)] if names else data


def selected_dim(selection: str) -> str:
    return selection.partition("=")[0]


def select_labels(data: _Data, selections: Sequence[str]) -> _Data:
    """Apply each DIM=FIRST:LAST (both included, either left out) or DIM=A,B,C. No dimension is dropped.

    Labels that hold colons take FIRST..LAST. A dimension without labels is selected by position.
    """
    for selection in selections:
        dim, equals, wanted = selection.partition("=")
        if not equals:
            raise InputError(f"A selection looks like time=1979:2010 or level=500,850, not {selection!r}.")
        if dim not in data.dims:
            raise InputError(f"Cannot select along {dim!r}. The dimensions are {list(data.dims)}.")
        index = data.get_index(dim)
        separator = ".." if ".." in wanted else ":"
        ends = wanted.split(separator)
        is_range = len(ends) == 2 and wanted not in map(str, index[:0] if _is_ordered(index) else index)
        circular = dim in data.coords and is_axis(data[dim], "lon") and index.dtype.kind in "fiu"
        found = []
        for first, last in [ends] if is_range else [[one, one] for one in wanted.split(",")]:
            around = circular and _NUMBER.fullmatch(first) and _NUMBER.fullmatch(last)
            found.append(_east_of(index, first, last) if around else _between(index, first, last))
            if not len(found[-1]):
                raise InputError(f"{dim}={wanted if is_range else first} matches nothing. {_hint(index, dim, first)}")
        data = take(data, dim, np.unique(np.concatenate(found)))
    return data


def take(data: _Data, dim: Hashable, rows: Array) -> _Data:
    """Consecutive `rows` are taken as a slice, which leaves a file's chunks as they are."""
    return data.isel({dim: slice(rows[0], rows[-1] + 1) if (np.diff(rows) == 1).all() else rows})  # type: ignore[return-value]


def is_axis(coord: xr.DataArray, name: str) -> bool:
    """Whether `coord` is the latitude ("lat") or the longitude ("lon"), under a name such as TLONG or nav_lon."""
    words = f"{coord.name} {coord.attrs.get('standard_name', '')}".lower()
    return bool(re.search(rf"(\b|_)[tuvxr]?{name}(g|gitude|itude)?s?(\b|_)", words))


def show_label(label: object) -> str:
    return str(label).removesuffix(" 00:00:00")


def _hint(index: pd.Index, dim: str, wanted: str) -> str:
    if not _is_ordered(index):
        close = get_close_matches(wanted, list(map(str, index)), 1)
        return f"Did you mean {close[0]}?" if close else f"The labels of {dim!r} begin with {list(index[:5])}."
    span = f"{dim!r} runs from {show_label(index.min())} to {show_label(index.max())}"
    if index.dtype.kind in "fiu" and _NUMBER.fullmatch(wanted):
        return f"{span}, and its nearest label is {index.to_numpy()[abs(index.to_numpy() - float(wanted)).argmin()]!s}."
    return f"{span}, and a range is written FIRST:LAST."


def _east_of(index: pd.Index, first: str, last: str) -> Array:
    """The positions of the longitudes from `first` to `last`, whether those start at -180 or at 0."""
    west, east = float(first), float(last)
    if west > east:
        raise InputError(
            f"The longitudes {first}:{last} could run either way round. "
            f"Write {east:g}:{west:g}, or {west:g}:{east + 360:g} to go east."
        )
    slack = 1e-4  # more than float32 loses of a longitude
    return np.flatnonzero((index.to_numpy(float) - west + slack) % 360 <= east - west + 2 * slack)


def _is_ordered(index: pd.Index) -> bool:
    return index.dtype.kind in "fiuM" or isinstance(index, xr.CFTimeIndex)


def _between(index: pd.Index, first: str, last: str) -> Array:
    """The positions of the labels from `first` to `last`. A partial date, such as a year, covers its whole span."""
    try:
        if index.dtype.kind in "fiu":
            # Rounded like the labels, so that 0.1 finds a float32 0.1.
            kind = index.dtype.type if index.dtype.kind == "f" else float
            low, high = sorted([kind(first or "-inf"), kind(last or "inf")])
            return np.flatnonzero((index >= low) & (index <= high))
        order: Array = index.argsort()
        return np.asarray(order[index[order].slice_indexer(first.strip() or None, last.strip() or None)])
    except (ValueError, KeyError, TypeError):
        return np.zeros(0, int)
