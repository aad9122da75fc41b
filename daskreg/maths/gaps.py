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

    Their `column_squares`, if finite, spare the search.
    """
    if rows.dtype.kind != "f" or (squares is not None and np.isfinite(squares).all()):
        return Gaps(len(rows)), 0
    finite = np.isfinite(rows, out=scratch(rows.shape, bool))
    if finite.all():
        return Gaps(len(rows)), 0
    infinite = np.asarray(np.isinf(rows).any(0))
    missing = ~finite[0]
    if (finite == finite[0]).all():
        counts, first = missing * len(rows), np.where(missing, positions[0], _NEVER)
        return Gaps(len(rows), counts, first, infinite), int(missing.sum())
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
