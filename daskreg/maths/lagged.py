"""Second moments of a series with its own past, without lagged copies of it.

A series is an (n, members, cells) array with an increasing integer step for each row. Rows pair by step, so
no pair spans a gap in time, and never across members.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np
from numpy.lib.stride_tricks import as_strided

from daskreg.maths.buffers import scratch
from daskreg.maths.grams import Modes
from daskreg.maths.linalg import EPSILON
from daskreg.maths.moments import Moments
from daskreg.maths.tensor import Array

_TILE, _NARROWEST_TILE = 3 << 15, 128


@dataclass(frozen=True)
class Window:
    """What one forecast reads and predicts. Lag 1 is the origin itself; lead 1 is the step after it."""

    lags: tuple[int, ...]
    horizon: int

    @cached_property
    def inputs(self) -> Array:
        """The offset of each lag from the origin, newest first."""
        return np.asarray(1 - np.array(self.lags))

    @cached_property
    def leads(self) -> Array:
        return np.arange(1, self.horizon + 1)

    @cached_property
    def offsets(self) -> Array:
        return np.concatenate([self.inputs, self.leads])

    @cached_property
    def distances(self) -> Array:
        """Every number of steps between a lag and another lag or a lead, zero included."""
        return np.unique(abs(self.offsets[:, None] - self.inputs))

    @property
    def reach(self) -> int:
        return self.lags[-1] - 1 + self.horizon

    def between(self, by_distance: Array, left: Array, right: Array) -> Array:
        """Something tabulated along `distances`, for each pair of a `left` and a `right` offset."""
        return np.asarray(by_distance[np.searchsorted(self.distances, abs(left[:, None] - right))])


def rows_at(steps: Array, wanted: Array) -> Array:
    """The row of each `wanted` step, or -1 where there is none."""
    if len(steps) and _is_unbroken(steps):
        return np.where((wanted < steps[0]) | (wanted > steps[-1]), -1, wanted - steps[0])
    rows = np.minimum(np.searchsorted(steps, wanted), len(steps) - 1)
    return np.where(steps[rows] == wanted, rows, -1)


def distinct_steps(steps: Array) -> tuple[Array, Array]:
    """Sorted steps that include all of `steps`, and the place of each. Overlapping windows repeat theirs."""
    first, last = steps.min(), steps.max()
    if last - first < steps.size:
        return np.arange(first, last + 1), steps - first
    return np.unique(steps, return_inverse=True)


def take_rows(values: Array, rows: Array) -> Array:
    """`values[rows]`, for reading only. Evenly spaced `rows`, as those of overlapping windows are, copy nothing."""
    grid = rows.reshape(len(rows), -1)
    first, down, across = grid[0, 0], grid[1 % len(grid), 0] - grid[0, 0], grid[0, 1 % grid.shape[1]] - grid[0, 0]
    if (grid == first + down * np.arange(len(grid))[:, None] + across * np.arange(grid.shape[1])).all():
        strides = down * values.strides[0], across * values.strides[0], *values.strides[1:]
        view = as_strided(values[first:], grid.shape + values.shape[1:], strides, writeable=False)
        return view.reshape(rows.shape + values.shape[1:])
    # The default mode would work in a copy of `out`.
    return np.asarray(values.take(rows, 0, scratch(rows.shape + values.shape[1:], values.dtype), "clip"))


def complete_origins(steps: Array, offsets: Array) -> Array:
    """The rows for which the series has a row at each of `offsets`."""
    if len(steps) and _is_unbroken(steps):
        return np.arange(max(-offsets.min(), 0), len(steps) - max(offsets.max(), 0))
    return np.flatnonzero((rows_at(steps, steps + offsets[:, None]) >= 0).all(0))


def as_slice(rows: Array) -> Array | slice:
    """Increasing `rows` as a slice, which copies nothing, if they are consecutive."""
    return slice(int(rows[0]), int(rows[-1]) + 1) if len(rows) and _is_unbroken(rows) else rows


def _is_unbroken(increasing: Array) -> bool:
    return bool(increasing[-1] - increasing[0] == len(increasing) - 1)


@contextmanager
def direct_broadcasts() -> Iterator[None]:
    """NumPy copies broadcast rows that are shorter than its buffer, which takes as long as the arithmetic on them."""
    with np.errstate():
        np.setbufsize(_NARROWEST_TILE)
        yield


def column_tiles(rows: int, columns: int) -> list[slice]:
    """Blocks of columns small enough to stay in cache."""
    width = max(_NARROWEST_TILE, _TILE // rows)
    return [slice(first, first + width) for first in range(0, columns, width)]


@dataclass(frozen=True)
class Pairs:
    """The `later` and `earlier` rows that lie some distance apart."""

    later: Array | slice
    earlier: Array | slice

    @classmethod
    def at(cls, steps: Array, distances: Array, start: int = 0, stop: int | None = None) -> list["Pairs"]:
        """For each distance, the pairs whose later row is from `start` on and whose earlier one is before `stop`."""
        if stop is None and _is_unbroken(steps):
            spans = [(distance, max(start, distance), max(len(steps), distance)) for distance in distances.tolist()]
            return [cls(slice(first, end), slice(first - distance, end - distance)) for distance, first, end in spans]
        found = []
        for earlier in rows_at(steps[:stop], steps[start:] - distances[:, None]):
            later = np.flatnonzero(earlier >= 0)
            found.append(cls(as_slice(later + start), as_slice(earlier[later])))
        return found


def squared_changes(series: Array, pairs: Sequence[Pairs], gaps: bool) -> Array:
    """Σ (x[t] − x[t − d])² and its number of terms, as (2, distances, cells). The first of `pairs` gives Σ x[t]².

    Unlike a sum of products, this is accurate for a very persistent series whatever its ends and gaps.
    Without `gaps`, a cell is either complete or of no interest.
    """
    cells = series.shape[2]
    totals = np.empty((2, len(pairs), cells))
    buffer, ones = scratch(series.shape, series.dtype), np.ones(len(series) * series.shape[1], series.dtype)
    for index, pair in enumerate(pairs):
        later = series[pair.later]
        squares = buffer[: len(later)]
        np.square(np.subtract(later, series[pair.earlier], out=squares) if index else later, out=squares)
        squares = squares.reshape(-1, cells)
        totals[1, index] = len(squares)
        if gaps:
            absent = ~np.isfinite(squares)
            np.copyto(squares, 0, where=absent)
            totals[1, index] -= np.count_nonzero(absent, axis=0)
        totals[0, index] = ones[: len(squares)] @ squares
    return totals


def window_products(series: Array, steps: Array, origins: Array, offsets: Array) -> tuple[Array, Array]:
    """The mean and the centred products of the windows [x[t + o] for o in offsets], over the `origins` t.

    Over every window that touches the series, with zero for an absent row, the products are block Toeplitz:
    all blocks whose offsets lie d apart are Σ x[s] x[s + d]ᵀ. So there is one product for each d, and the few
    windows that are not at `origins` are taken out again.
    """
    _, members, size = series.shape
    shifts, reach = offsets - offsets.min(), int(np.ptp(offsets))
    first, last = steps.searchsorted(steps[origins[[0, -1]]] + [offsets.min(), offsets.max()])
    # No window spans a gap of more than its reach, so a longer one need take no more room.
    places = reach + np.r_[0, np.diff(steps[first : last + 1]).clip(max=reach + 1).cumsum()]
    padded = np.zeros((places[-1] + reach + 1, members, size))
    padded[as_slice(places)] = series[first : last + 1]
    others = np.ones(len(padded) - reach, bool)
    others[places[origins - first] + offsets.min()] = False
    spare = padded[np.flatnonzero(others)[:, None] + shifts].swapaxes(1, 2).reshape(-1, len(offsets) * size)

    rows, count = padded.reshape(-1, size), len(origins) * members
    mean = (np.tile(np.ones(len(rows)) @ rows, len(offsets)) - spare.sum(0)) / count
    spare = np.vstack([spare, np.sqrt(count) * mean])
    products = -spare.T @ spare
    blocks, apart = products.reshape(len(offsets), size, len(offsets), size), offsets - offsets[:, None]
    for distance in np.unique(abs(apart)):
        shared = rows[: len(rows) - distance * members].T @ rows[distance * members :]
        left, right = np.nonzero(apart == distance)
        blocks[left, :, right] += shared
        if distance:
            blocks[right, :, left] += shared.T
    return mean, products


def regression_moments(mean: Array, products: Array, count: int, known: Array, modes: Modes) -> Moments:
    """From `window_products`, the moments of the lags X and of the leads Y less X @ `known`."""
    inputs = len(known)
    sxx, cross = products[:inputs, :inputs], products[:inputs, inputs:]
    sxy = cross - sxx @ known
    syy = products[inputs:, inputs:] - known.T @ cross - sxy.T @ known
    grams = {}
    for axis in modes.axes:
        split = prod(modes.shape[:axis]), modes.shape[axis], prod(modes.shape[axis + 1 :])
        grams[axis] = np.einsum("aibajb->ij", syy.reshape(split * 2))[None]
    x_mean, y_mean = mean[:inputs], mean[inputs:] - mean[:inputs] @ known
    squares, full = np.maximum(syy.diagonal(), 0), syy if modes.full else None
    return Moments(count, float(count), x_mean, y_mean, sxx.copy(), sxy, squares, grams, full, modes, EPSILON)
