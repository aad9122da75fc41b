"""Each cell's mean, trend and seasonal cycle: a penalised harmonic regression, fitted from moments.

A cell's coefficients solve (DᵀD + diag(penalty)) β = Dᵀx over the steps at which it was observed. Cells with
the same gaps share DᵀD, so a complete field has one such matrix and a field with a land mask has two.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from daskreg.maths.buffers import scratch
from daskreg.maths.lagged import column_tiles, distinct_steps, take_rows
from daskreg.maths.tensor import Array

TREND_STEPS = 1000
"""The trend's coefficient is the change over this many steps."""

OFF = 1e30
"""The penalty that switches a term off."""

LONGEST_EXACT_PERIOD = 24
_SMOOTH_HARMONICS = 6


@dataclass(frozen=True)
class Cycle:
    """The columns of the design D: a constant, a trend, and harmonics of `periods`, given in steps."""

    periods: tuple[float, ...] = ()

    @cached_property
    def _waves(self) -> Array:
        """Three rows: the index of each wave's period, its order, and 0 for a cosine or 1 for a sine."""
        waves: dict[tuple[float, int], tuple[int, ...]] = {}
        for index, period in enumerate(self.periods):
            most = period if period <= LONGEST_EXACT_PERIOD else _SMOOTH_HARMONICS
            for order in range(1, int(min(most, period / 2)) + 1):
                for sine in (0, 1) if 2 * order < period else (0,):
                    waves.setdefault((round(order / period, 12), sine), (index, order, sine))
        return np.array(list(waves.values()), int).reshape(-1, 3).T

    @property
    def size(self) -> int:
        return int(2 + self._waves.shape[1])

    def design(self, steps: Array) -> Array:
        """D, of shape (steps, size). The harmonics are powers of one rotation, which costs less than their cosines."""
        design = np.empty((self.size, len(steps)))
        design[0], design[1] = 1, steps / TREND_STEPS
        if self.periods:
            index, order, sine = self._waves
            turns = steps / np.array(self.periods)[:, None]
            powers = np.empty((order.max(), *turns.shape), complex)
            np.exp(2j * np.pi * (turns - np.rint(turns)), out=powers[0])
            for last, following in pairwise(powers):
                np.multiply(last, powers[0], out=following)
            design[2:] = powers[..., None].view(float)[order - 1, index, :, sine]
        return design.T

    def evaluate(self, coefficients: Array, steps: Array, dtype: np.dtype, least: float | None = None) -> Array:
        """D β for (size, cells) `coefficients`, or `least` if more: (*steps.shape, cells), for reading only."""
        distinct, places = distinct_steps(steps)
        values = scratch((len(distinct), coefficients.shape[1]), dtype)
        np.matmul(self.design(distinct).astype(dtype, copy=False), coefficients.astype(dtype, copy=False), out=values)
        return take_rows(values if least is None else values.clip(least, np.inf, out=values), places)

    def penalty(self, smoothing: Array, grams: Array, longest: Array | float) -> Array:
        """The (..., size) penalty for `smoothing`: the trend's weight, then each period's stiffness.

        A harmonic of order k costs stiffness * k⁴, as in a smoothing spline. The trend of the longest record,
        whose `_trend_information` is `longest`, is multiplied by its weight; that of a shorter one by less.
        """
        weight = smoothing[..., 0]
        shortfall = np.maximum(longest - _trend_information(grams), 0)
        trend = np.where(weight > 0, longest * (1 / np.maximum(weight, 1e-9) - 1) + 0.05 * shortfall, OFF)
        penalty = np.zeros((*trend.shape, self.size))
        penalty[..., 0] = grams[..., 0, 0] == 0
        penalty[..., 1] = trend + 1e-12
        penalty[..., 2:] = smoothing[..., 1 + self._waves[0]] * self._waves[1] ** 4
        return penalty


@dataclass(frozen=True)
class Seasons:
    """The periods of which a record has `seen` only some equal parts. Summers alone say nothing about winter."""

    periods: tuple[float, ...]
    seen: tuple[Array, ...]

    @classmethod
    def of(cls, periods: Sequence[float], steps: Array) -> "Seasons":
        """A record of less than two periods has not yet shown which parts it leaves out."""
        partial = {}
        for period in periods:
            seen = np.bincount(_part(period, steps), minlength=min(int(period), LONGEST_EXACT_PERIOD)) > 0
            if steps[-1] - steps[0] >= 2 * period and not seen.all():
                partial[period] = seen
        return cls(tuple(partial), tuple(partial.values()))

    def cover(self, steps: Array) -> Array:
        covered = np.ones(steps.shape, bool)
        for period, seen in zip(self.periods, self.seen, strict=True):
            covered &= seen.take(_part(period, steps), mode="wrap")
        return covered


def _part(period: float, steps: Array) -> Array:
    return np.asarray(steps % period * min(int(period), LONGEST_EXACT_PERIOD) // period).astype(int)


def _trend_information(grams: Array) -> Array:
    """The sum of squares of the trend's column about its mean."""
    return np.asarray(grams[..., 1, 1] - grams[..., 0, 1] ** 2 / np.maximum(grams[..., 0, 0], 1))


@dataclass(frozen=True)
class CycleMoments:
    """DᵀD for each pattern of gaps, each cell's pattern, and Dᵀx. Those of two spans add with `+`."""

    grams: Array  # (patterns, K, K)
    pattern: Array  # (cells,)
    cross: Array  # (K, cells)

    @classmethod
    def of(cls, design: Array, rows: Array) -> "CycleMoments":
        """The moments of (n, cells) `rows`, in which a value that is not finite is a gap."""
        weights = design.T.astype(rows.dtype)
        anchor = rows[0].copy()  # products about a nearby value keep their precision in float32
        cross = scratch((len(weights), len(anchor)), rows.dtype)
        with np.errstate(invalid="ignore"):
            for cells in column_tiles(*rows.shape):
                tile = rows[:, cells]
                cross[:, cells] = weights @ np.subtract(tile, anchor[cells], out=scratch(tile.shape, tile.dtype))
        grams, pattern = (design.T @ design)[None], np.zeros(len(anchor), int)
        if (broken := np.flatnonzero(~np.isfinite(cross[0]))).size:
            anchor[broken], cross[:, broken], pattern[broken] = 0, 0, 1
            finite = np.isfinite(rows)
            gappy = broken[np.asarray(finite.any(0))[broken]]
            seen = finite.T[gappy]
            anchor[gappy] = rows[seen.argmax(1), gappy]
            cross[:, gappy] = weights @ np.where(seen.T, rows[:, gappy] - anchor[gappy], 0)
            packed = np.ascontiguousarray(np.packbits(seen, axis=1))
            _, first, kind = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), True, True)
            pattern[gappy] = 2 + kind
            outer = (design[:, :, None] * design[:, None]).reshape(len(design), -1)
            grams = np.concatenate([grams, 0 * grams, (seen[first] @ outer).reshape(-1, *grams.shape[1:])])
        sums = grams[:, 0].T
        total = np.multiply(sums if len(grams) == 1 else sums[:, pattern], anchor, out=scratch(cross.shape, float))
        total += cross
        return cls(grams, pattern, total)

    def __add__(self, other: "CycleMoments") -> "CycleMoments":
        cross = np.add(self.cross, other.cross, out=scratch(self.cross.shape, float))
        if np.array_equal(self.pattern, other.pattern) and len(self.grams) == len(other.grams):
            return CycleMoments(self.grams + other.grams, self.pattern, cross)
        pairs, pattern = np.unique(self.pattern * len(other.grams) + other.pattern, return_inverse=True)
        own, theirs = np.divmod(pairs, len(other.grams))
        return CycleMoments(self.grams[own] + other.grams[theirs], pattern, cross)

    @property
    def counts(self) -> Array:
        return np.asarray(self.grams[self.pattern, 0, 0])

    @property
    def means(self) -> Array:
        """Zero for a cell that was never observed."""
        return np.asarray(self.cross[0] / np.maximum(self.counts, 1))

    @property
    def longest(self) -> float:
        return float(_trend_information(self.grams)[self.pattern].max())

    def centred_cross(self, cells: Array, centre: Array) -> Array:
        """Dᵀ(x − centre) for some `cells` that share a pattern."""
        return np.asarray(self.cross[:, cells] - self.grams[self.pattern[cells[0]], 0, :, None] * centre[cells])


def cell_groups(variable: Array, pattern: Array) -> Iterator[Array]:
    """The cells that share a variable and a pattern of gaps."""
    key = variable * (pattern.max() + 1) + pattern
    order = np.argsort(key, kind="stable")
    return iter(np.split(order, np.flatnonzero(np.diff(key[order])) + 1))


def penalised_inverse(grams: Array, penalty: Array) -> Array:
    # Scaled to a unit diagonal, on which a term that is switched off does no harm.
    matrices = grams + penalty[..., None] * np.eye(grams.shape[-1])
    scale = matrices.diagonal(axis1=-2, axis2=-1)[..., None] ** -0.5
    return np.asarray(scale * np.linalg.inv(scale * matrices * scale.mT) * scale.mT)


def fit_cycle(cycle: Cycle, moments: CycleMoments, smoothing: Array, variable: Array) -> Array:
    """The (K, cells) coefficients, NaN for a cell never observed. `smoothing` has a row for each variable."""
    groups = list(cell_groups(variable, moments.pattern))
    first = np.array([cells[0] for cells in groups])
    grams, means = moments.grams[moments.pattern[first]], moments.means
    inverses = penalised_inverse(grams, cycle.penalty(smoothing[variable[first]], grams, moments.longest))
    coefficients = np.empty_like(moments.cross)
    for cells, inverse in zip(groups, inverses, strict=True):
        coefficients[:, cells] = inverse @ moments.centred_cross(cells, means)
    coefficients[0] += means
    coefficients[:, moments.counts == 0] = np.nan
    return coefficients
