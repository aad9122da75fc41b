"""The two passes over a series: one for its cycle and trend, and one for the anomalies that they leave."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from operator import add
from typing import TypeVar

import numpy as np

from daskreg.engine.reduction import Reduction, reduce_rows
from daskreg.engine.segments import Batches, Cost
from daskreg.forecasting.schedule import Schedule
from daskreg.forecasting.series import Series, flat_cells
from daskreg.maths.accumulator import zero_cells
from daskreg.maths.buffers import scratch
from daskreg.maths.cycle import Cycle, CycleMoments
from daskreg.maths.lagged import Pairs, Window, as_slice, column_tiles, direct_broadcasts, rows_at, squared_changes
from daskreg.maths.tensor import Array, Shape

Total = TypeVar("Total", CycleMoments, Array)


def _pieces(batches: Batches, edges: Shape, dtype: np.dtype) -> Iterator[tuple[int, slice, Array]]:
    """The batches, cut at `edges`: the first row of each piece's span, its own rows, and their values."""
    for first, blocks in batches:
        values = flat_cells(blocks, 2, dtype)
        for edge, following in pairwise(edges):
            start, stop = max(edge, first), min(following, first + len(values))
            if start < stop:
                yield edge, slice(start, stop), values[start - first : stop - first]


def _add_to(totals: dict[int, Total], edge: int, term: Total) -> None:
    totals[edge] = totals[edge] + term if edge in totals else term


@dataclass(frozen=True)
class Kept:
    """The values of some sorted `rows`, in pieces."""

    rows: Array
    pieces: list[Array]

    @cached_property
    def _values(self) -> Array:
        self.pieces[:] = [np.concatenate(self.pieces)]  # so that they are held only once
        return self.pieces[0]

    def at(self, rows: Array) -> Array:
        """Some of them, for reading only."""
        return self._values[as_slice(rows_at(self.rows, rows))]


@dataclass(frozen=True)
class Survey:
    """The cycle's moments in the span that starts at each edge, the sample, and the probes' windows."""

    moments: dict[int, CycleMoments]
    sample: Kept
    windows: Kept

    def spans(self, edges: Shape) -> list[CycleMoments]:
        """The moments between `edges`, which are among those surveyed."""
        return [
            reduce(add, [part for edge, part in self.moments.items() if start <= edge < stop])
            for start, stop in pairwise(edges)
        ]


@dataclass(frozen=True)
class _Surveyor:
    cycle: Cycle
    steps: Array
    edges: Shape
    sample: Array
    windows: Array
    probes: Array
    dtype: np.dtype

    def _empty(self) -> Survey:
        return Survey({}, Kept(self.sample, []), Kept(self.windows, []))

    def __call__(self, batches: Batches) -> Survey:
        survey = self._empty()
        for edge, rows, values in _pieces(batches, self.edges, self.dtype):
            design = self.cycle.design(self.steps[rows]).repeat(values.shape[1], axis=0)
            _add_to(survey.moments, edge, CycleMoments.of(design, values.reshape(len(design), -1)))
            sample, windows = (
                wanted[slice(*wanted.searchsorted([rows.start, rows.stop]))] - rows.start
                for wanted in (self.sample, self.windows)
            )
            survey.sample.pieces.append(values[sample])
            survey.windows.pieces.append(values[as_slice(windows)].take(self.probes, 2))
        return survey

    def merge(self, parts: Sequence[Survey]) -> Survey:
        survey = self._empty()
        for part in parts:
            survey.sample.pieces.extend(part.sample.pieces)
            survey.windows.pieces.extend(part.windows.pieces)
            for edge, moments in part.moments.items():
                _add_to(survey.moments, edge, moments)
        return survey


def survey(series: Series, cycle: Cycle, schedules: Sequence[Schedule]) -> Survey:
    """One pass that serves each of `schedules`."""
    edges = tuple(sorted({edge for schedule in schedules for edge in schedule.edges}))
    sample = reduce(np.union1d, [schedule.sample for schedule in schedules])
    windows = reduce(np.union1d, [schedule.windows for schedule in schedules])
    surveyor = _Surveyor(cycle, series.steps, edges, sample, windows, schedules[0].probes, series.dtype)
    cost = Cost(result_bytes=8 * cycle.size * len(series.schema.variable), row_flops=2 * cycle.size * series.row_values)
    return reduce_rows(series.arrays, Reduction(surveyor, surveyor.merge, cost, "Fitting cycles and trends"))


@dataclass(frozen=True)
class Scan:
    """What is kept of the anomalies of the rows from `start` to `stop`.

    Attributes
    ----------
    changes : `squared_changes` in the span that starts at each edge.
    features : the (rows, members, features) projections, in pieces. A gap counts as zero.
    missing : like `features`, the sum of the squared weights of the cells that had a gap. Empty without gaps.
    head, tail : the first and last anomalies, which pair with those of the neighbouring rows.
    """

    start: int
    stop: int
    changes: dict[int, Array]
    features: list[Array]
    missing: list[Array]
    head: Array
    tail: Array


@dataclass(frozen=True)
class Scanner:
    """Takes anomalies from a cycle's `coefficients`, and multiplies them by the (cells, features) `projection`."""

    cycle: Cycle
    coefficients: Array
    window: Window
    projection: Array
    gaps: bool
    steps: Array
    edges: Shape

    def scan(self, series: Series) -> Scan:
        cells, distances = len(series.schema.variable), len(self.window.distances)
        cost = Cost(
            result_bytes=16 * distances * cells + 8 * self.window.reach * series.row_values,
            row_flops=2 * series.row_values * (self.cycle.size + self.projection.shape[1] + 10 * distances),
        )
        seams = _Seams(self.window, self.gaps, self.steps, self.edges)
        return reduce_rows(series.arrays, Reduction(self, seams.merge, cost, "Reducing anomalies"))

    def __call__(self, batches: Batches) -> Scan:
        pieces = _pieces(batches, self.edges, self.coefficients.dtype)
        edge, rows, values = next(pieces)
        scan = self._extended(Scan(rows.start, rows.start, {}, [], [], values[:0], values[:0]), edge, rows, values)
        for piece in pieces:
            scan = self._extended(scan, *piece)
        return scan

    @direct_broadcasts()
    def _extended(self, scan: Scan, edge: int, rows: slice, values: Array) -> Scan:
        """`scan` with the next rows. All the work on a block of cells is done while it is in cache."""
        (count, members, cells), before, reach = values.shape, len(scan.tail), self.window.reach
        steps, dtype = self.steps[rows.start - before : rows.stop], values.dtype
        design = self.cycle.design(steps[before:]).astype(dtype)
        pairs = Pairs.at(steps, self.window.distances, before)
        masked = np.isnan(self.coefficients[0])

        changes = scratch((2, len(pairs), cells), float)
        features, missing = np.zeros((2, count * members, self.projection.shape[1]), dtype)
        head = np.empty((min(reach - len(scan.head), count), members, cells), dtype)
        tail = scratch((min(reach, len(steps)), members, cells), dtype)
        for tile in column_tiles(len(steps) * members, cells):
            coefficients = self.coefficients[:, tile]
            fitted = np.matmul(design, coefficients, out=scratch((count, coefficients.shape[1]), dtype))
            anomalies = scratch((len(steps), members, fitted.shape[1]), dtype)
            anomalies[:before] = scan.tail[..., tile]
            new = np.subtract(values[..., tile], fitted[:, None], out=anomalies[before:])
            if masked[tile].any():
                zero_cells(new, masked[tile])
            with np.errstate(invalid="ignore"):
                changes[..., tile] = squared_changes(anomalies, pairs, self.gaps)
            head[..., tile], tail[..., tile] = new[: len(head)], anomalies[len(steps) - len(tail) :]
            new = new.reshape(len(features), -1)
            if self.gaps and (absent := ~np.isfinite(new)).any():
                new[absent] = 0
                missing += absent @ self.projection[tile] ** 2
            features += new @ self.projection[tile]
        _add_to(scan.changes, edge, changes)
        scan.features.append(features.reshape(count, members, features.shape[1]))
        scan.missing.extend([missing.reshape(scan.features[-1].shape)] * self.gaps)
        head = np.concatenate([scan.head, head]) if len(head) else scan.head
        return Scan(scan.start, rows.stop, scan.changes, scan.features, scan.missing, head, tail)


@dataclass(frozen=True)
class _Seams:
    """Joins scans, and adds the pairs that span two. Every merging task gets a copy, so it holds nothing by cell."""

    window: Window
    gaps: bool
    steps: Array
    edges: Shape

    def merge(self, parts: Sequence[Scan]) -> Scan:
        return reduce(self._joined, parts)

    def _joined(self, left: Scan, right: Scan) -> Scan:
        changes, reach = dict(left.changes), self.window.reach
        for edge, part in right.changes.items():
            _add_to(changes, edge, part)
        seam, first = np.concatenate([left.tail, right.head]), left.stop - len(left.tail)
        for edge, following in pairwise(self.edges):
            start, stop = max(edge, right.start) - first, min(following - first, len(seam))
            if start < stop:
                pairs = Pairs.at(self.steps[first : first + stop], self.window.distances, start, len(left.tail))
                with np.errstate(invalid="ignore"):
                    _add_to(changes, edge, squared_changes(seam, pairs, self.gaps))
        head, tail = np.concatenate([left.head, right.head])[:reach], np.concatenate([left.tail, right.tail])[-reach:]
        features, missing = left.features + right.features, left.missing + right.missing
        return Scan(left.start, right.stop, changes, features, missing, head, tail)
