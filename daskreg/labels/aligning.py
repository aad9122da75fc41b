"""Pairing the samples of two data sets whose times differ, in the one way that the user names."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import pandas as pd
import xarray as xr

from daskreg.errors import InputError
from daskreg.labels.arrays import Labeled
from daskreg.labels.axes import Axes
from daskreg.labels.matching import match
from daskreg.labels.pairing import is_time
from daskreg.labels.selection import take

Alignment = Literal["exact", "overlap", "year", "month", "day", "hour", "position"]

_PERIODS = {"year": "%Y", "month": "%Y-%m", "day": "%Y-%m-%d", "hour": "%Y-%m-%d %H:00"}
_ADVICE = (
    "Use align='overlap' to keep the times that both have, align='month' (or year, day, hour) if they are "
    "stamped differently, or align='position' to pair them in order."
)


def align_samples(x: Labeled, y: Labeled, align: Alignment, sample_dims: Sequence[str]) -> tuple[Labeled, Labeled]:
    """The samples of `x` and `y` that make pairs, both under the labels and the dimension of `x`."""
    if align not in get_args(Alignment):
        raise InputError(f"align must be one of {', '.join(get_args(Alignment))}, not {align!r}.")
    if align == "exact":
        for dim in set(_along(x, sample_dims)) & set(y.dims):
            match(y, Axes.of(x, (dim,)), "Y", "X", _ADVICE)
        return x, y
    dim, y_dim = _one_dim(x, sample_dims, "X"), _one_dim(y, sample_dims, "Y")
    if align != "position":
        keys, y_keys = _keys(x.get_index(dim), align, "X"), _keys(y.get_index(y_dim), align, "Y")
        found = y_keys.get_indexer(keys)
        if (found < 0).all():
            raise InputError(
                f"X and Y have no {align if align in _PERIODS else 'label'} in common: X runs from {keys.min()} to "
                f"{keys.max()}, and Y from {y_keys.min()} to {y_keys.max()}. {_ADVICE}"
            )
        x, y = take(x, dim, np.flatnonzero(found >= 0)), take(y, y_dim, found[found >= 0])
    elif x.sizes[dim] != y.sizes[y_dim]:
        raise InputError(
            f"X has {x.sizes[dim]} samples and Y has {y.sizes[y_dim]}, so they cannot be paired by position. "
            "Select as many of each."
        )
    y = y.drop_vars([y_dim, dim], errors="ignore")
    y = y if y_dim == dim else y.rename({y_dim: dim})
    return x, y.assign_coords({dim: x[dim].variable} if dim in x.coords else {})


def _along(data: Labeled, sample_dims: Sequence[str]) -> list[str]:
    """The one sample dimension that was named, or else those of time."""
    named = [dim for dim in sample_dims if dim in data.dims]
    return named if len(named) == 1 else [dim for dim in named or map(str, data.dims) if is_time(data, dim)]


def _one_dim(data: Labeled, sample_dims: Sequence[str], name: str) -> str:
    if len(dims := _along(data, sample_dims)) != 1:
        raise InputError(f"Any of {name}'s {list(data.dims)} could be the one to align. Name it with sample_dim.")
    return dims[0]


def _keys(index: pd.Index, align: Alignment, name: str) -> pd.Index:
    """What two samples must share to be a pair. Periods are text, so that any two calendars compare."""
    if align in _PERIODS:
        if isinstance(index, pd.DatetimeIndex | xr.CFTimeIndex):
            index = index.strftime(_PERIODS[align])
        elif align == "year" and index.dtype.kind in "iu":
            index = index.map("{:04d}".format)
        else:
            raise InputError(f"To align by {align}, {name} needs dates, but its labels begin with {index[0]}.")
    if not index.is_unique:
        raise InputError(
            f"{name} has several samples in {index[index.duplicated()][0]}. "
            "Align by a shorter period, or average them first."
        )
    return index
