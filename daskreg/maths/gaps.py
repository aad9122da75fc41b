"""A mergeable census of the values that are not finite."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskreg.maths.buffers import scratch
from daskreg.maths.tensor import Array

_NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Gaps:
    """For each cell: in how many of `rows` samples it is missing, where first, and if ever infinite.

    The arrays are None while every value is finite.
    """

    rows: int = 0
    counts: Array | None = None
    first: Array | None = None
    infinite: Array | None = None

    @property
    def mask(self) -> Array | None:
        """The cells missing in every sample, or None if there are none."""
        if self.counts is None:
            return None
        mask: Array = self.counts == self.rows
        return mask if mask.any() else None

    @property
    def masked(self) -> int:
        return 0 if self.counts is None else int(np.count_nonzero(self.counts == self.rows))

    @property
    def scattered(self) -> Array | None:
        """The number of gaps in each cell that a mask does not explain, or None if there are none."""
        if self.counts is None or self.infinite is None:
            return None
        counts = np.where((self.counts < self.rows) | self.infinite, self.counts, 0)
        return counts if counts.any() else None


def column_squares(rows: Array) -> Array:
    return np.asarray(np.einsum("nq,nq->q", rows, rows))


def find_gaps(rows: Array, positions: Array, squares: Array | None = None) -> tuple[Gaps, Array | int]:
    """The census of (n, cells) `rows`, numbered by `positions`, and how many cells each row lacks.

    Their `column_squares`, which may be known already, show which cells to suspect.
    """
    if rows.dtype.kind != "f":
        return Gaps(len(rows)), 0
    suspect = ~np.isfinite(column_squares(rows) if squares is None else squares)
    if not suspect.any():
        return Gaps(len(rows)), 0
    if np.isnan(np.fmax.reduce(rows, 0)[suspect]).all():  # a mask and nothing else
        first = np.where(suspect, positions[0], _NEVER)
        return Gaps(len(rows), suspect * len(rows), first, np.zeros_like(suspect)), int(suspect.sum())
    finite = np.isfinite(rows, out=scratch(rows.shape, bool))
    if finite.all():  # the squares overflowed
        return Gaps(len(rows)), 0
    infinite = np.asarray(np.isinf(rows).any(0))
    counts = len(rows) - np.count_nonzero(finite, axis=0)
    first = np.where(counts > 0, positions[finite.argmin(0)], _NEVER)
    return Gaps(len(rows), counts, first, infinite), rows.shape[1] - np.count_nonzero(finite, axis=1)


def merge_gaps(parts: Sequence[Gaps]) -> Gaps:
    rows = sum(part.rows for part in parts)
    found = [(part.counts, part.first, part.infinite) for part in parts if part.counts is not None]
    if not found:
        return Gaps(rows)
    counts, first, infinite = zip(*found, strict=True)
    return Gaps(rows, np.sum(counts, 0), np.min(first, 0), np.any(infinite, 0))
