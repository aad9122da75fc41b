"""The one-pass reduction: moments of the complete samples, by fold, and a census of the gaps.

A cell missing in every sample is masked, and a sample is complete if it lacks nothing else. The mask is
only known at the end, but it can only shrink as samples are added, and when it does every sample seen
so far lacks a cell outside it. So each partial result holds the samples that are complete under its own
mask, and is discarded when merged into one with a smaller mask.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskreg.maths.accumulator import Accumulator
from daskreg.maths.gaps import Gaps, column_squares, find_gaps, merge_gaps
from daskreg.maths.grams import Modes
from daskreg.maths.moments import Moments, pool
from daskreg.maths.tensor import Array

BETWEEN_FOLDS = -1
"""The fold of samples that the final fit uses and cross-validation does not."""


class Batch(NamedTuple):
    x: Array  # (n, P)
    y: Array  # (n, Q)
    positions: Array  # (n,), to locate a gap
    weights: Array | None = None
    folds: Array | None = None

    def select(self, rows: Array | slice) -> "Batch":
        x, y, positions, weights, folds = self
        return Batch(
            x[rows],
            y[rows],
            positions[rows],
            None if weights is None else weights[rows],
            None if folds is None else folds[rows],
        )


@dataclass(frozen=True)
class Tally:
    folds: dict[int, Moments]
    x_gaps: Gaps
    y_gaps: Gaps

    @property
    def masked(self) -> int:
        return self.x_gaps.masked + self.y_gaps.masked

    @property
    def count(self) -> int:
        return sum(moments.count for moments in self.folds.values())


def tally_batches(batches: Iterable[Batch], modes: Modes) -> Tally:
    """Reduce `batches`, reading each once."""
    x_gaps = y_gaps = Gaps()
    masked = 0
    accumulators: dict[int, Accumulator] = {}
    for batch in batches:
        if batch.weights is not None and not batch.weights.all():
            batch = batch.select(batch.weights > 0)
        if not len(batch.x):
            continue
        x_found, x_lacking = find_gaps(batch.x, batch.positions)
        y_squares = column_squares(batch.y) if batch.y.dtype.kind == "f" else None
        y_found, y_lacking = find_gaps(batch.y, batch.positions, y_squares)
        x_gaps, y_gaps = merge_gaps([x_gaps, x_found]), merge_gaps([y_gaps, y_found])
        if masked != (masked := x_gaps.masked + y_gaps.masked):
            accumulators.clear()
        complete = np.broadcast_to(x_lacking + y_lacking == masked, len(batch.x))
        for fold, part in _by_fold(batch if complete.all() else batch.select(complete)):
            if fold not in accumulators:
                accumulators[fold] = Accumulator(modes, x_gaps.mask, y_gaps.mask)
            accumulators[fold].add(part.x, part.y, part.weights, y_squares if len(part.y) == len(batch.y) else None)
    return Tally({fold: accumulators.pop(fold).finish() for fold in sorted(accumulators)}, x_gaps, y_gaps)


def _by_fold(batch: Batch) -> Iterator[tuple[int, Batch]]:
    if batch.folds is None:
        if len(batch.x):
            yield 0, batch
        return
    for fold in np.unique(batch.folds):
        rows = np.flatnonzero(batch.folds == fold)
        contiguous = rows[-1] - rows[0] == len(rows) - 1
        yield int(fold), batch.select(slice(rows[0], rows[-1] + 1) if contiguous else rows)


def merge_tallies(parts: Sequence[Tally]) -> Tally:
    x_gaps, y_gaps = merge_gaps([part.x_gaps for part in parts]), merge_gaps([part.y_gaps for part in parts])
    kept = [part.folds for part in parts if part.masked == x_gaps.masked + y_gaps.masked]
    folds = {fold: pool([part[fold] for part in kept if fold in part]) for fold in sorted(set[int]().union(*kept))}
    return Tally(folds, x_gaps, y_gaps)
