"""From a series to its terms: what the two passes leave, and the terms fitted to any leading part of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from operator import add
from typing import Any

import numpy as np

from daskreg.errors import InputError
from daskreg.forecasting.compression import Compression
from daskreg.forecasting.passes import Scanner, survey
from daskreg.forecasting.recipe import Recipe
from daskreg.forecasting.schedule import Schedule
from daskreg.forecasting.series import Series
from daskreg.forecasting.tensor_term import LaggedProblem
from daskreg.forecasting.windows import Stretch, Windows
from daskreg.maths.cycle import Cycle, CycleMoments, fit_cycle
from daskreg.maths.lagged import complete_origins, rows_at
from daskreg.maths.persistence import autocorrelation, autoregression, pooled_correlation
from daskreg.maths.smoothing import choose_smoothing
from daskreg.maths.tensor import Array


@dataclass(frozen=True)
class Record:
    """What the first pass leaves: the cycle's moments by span, and the schedule's `sample` and `windows`."""

    series: Series
    schedule: Schedule
    spans: list[CycleMoments]
    sample: Array
    windows: Array

    @classmethod
    def of_each(cls, series: Series, stops: list[int], recipe: Recipe) -> Iterator["Record"]:
        """The records of the rows before each of `stops`, all from one pass."""
        parts = [series.until(stop) for stop in stops]
        schedules = [Schedule.of(part, recipe.window) for part in parts]
        found = survey(parts[-1], recipe.cycle, schedules)
        for part, schedule in zip(parts, schedules, strict=True):
            kept = found.sample.at(schedule.sample), found.windows.at(schedule.windows)
            yield cls(part, schedule, found.spans(schedule.edges), *kept)

    @cached_property
    def pasts(self) -> list[CycleMoments]:
        """The moments of the first span, of the first two, and so on."""
        return list(accumulate(self.spans))

    @cached_property
    def gaps(self) -> Array:
        """The number of values that each cell lacks, unless it lacks all."""
        counts = self.pasts[-1].counts
        return np.where(counts > 0, len(self.series) * self.series.member_count - counts, 0).astype(int)

    def check_gaps(self, missing: str) -> None:
        if not self.pasts[-1].counts[: self.series.schema.target_cells].any():
            raise InputError("The data has no values to forecast: every cell is NaN or inf at every time.")
        if missing == "raise" and self.gaps.any():
            cell = int((self.gaps > 0).argmax())
            side = int(cell >= self.series.schema.target_cells)
            array = self.series.arrays[side]
            place = np.unravel_index(cell - side * self.series.schema.target_cells, array.shape[2:])
            column: Any = slice(None), slice(None), *place
            row = int(np.isfinite(np.asarray(array[column])).all(1).argmin())
            raise InputError(
                f"The data has {self.gaps.sum():,} missing or infinite values (NaN or inf) in cells that are not empty "
                f"throughout; one is at {self.series.describe(row, cell)}. Use missing='impute' to fill the gaps from "
                "each cell's own past, or missing='drop' to fit the model to complete stretches only."
            )

    def probed(self, origins: Array, offsets: Array) -> Windows:
        """The probes' windows at some of the schedule's `origins`."""
        stretch = Stretch(self.series.steps[self.schedule.windows], [self.windows], origins)
        return stretch.windows(offsets, self.series.dtype)

    def sample_anomalies(self, cycle: Cycle, coefficients: Array) -> Array:
        """(sample rows, members, cells)."""
        values, steps = self.sample, self.series.steps[self.schedule.sample]
        return np.asarray(values - cycle.evaluate(coefficients, steps, values.dtype)[:, None])


@dataclass(frozen=True)
class Memory:
    """Each cell's variance and autocorrelation, and the (2, lags, leads, target cells) weights of its lags:
    by its own autocorrelation, and by its variable's.
    """

    variance: Array
    correlation: Array
    weights: Array


class Training:
    """Fits the cycle, makes the second pass, and then fits each term to the first so many spans."""

    def __init__(self, record: Record, recipe: Recipe) -> None:
        self.record, self.recipe = record, recipe
        series, cycle = record.series, recipe.cycle
        self.smoothing = choose_smoothing(cycle, record.spans, series.schema.variable, recipe.seasonal, recipe.trend)
        self.coefficients = fit_cycle(cycle, record.pasts[-1], self.smoothing, series.schema.variable)
        self.sample = record.sample_anomalies(cycle, self.coefficients)
        self.compression = None
        if recipe.model is not None:
            rows = self.sample.reshape(-1, self.sample.shape[2])
            rows = rows if (finite := np.isfinite(rows)).all() else np.where(finite, rows, 0)
            compression = Compression.of(rows, series.schema, recipe.root_weight, recipe.plan)
            # Targets that never leave their cycle have nothing for a model to learn.
            self.compression = compression if compression.patterns.any() else None
        projection = None if self.compression is None else self.compression.projection
        scan = scanner(record, recipe, self.coefficients, projection).scan(series)
        self.changes = list(accumulate([scan.changes[edge] for edge in record.schedule.edges[:-1]], add))
        self.features = np.concatenate(scan.features, dtype=float)
        self.origins = complete_origins(series.steps, recipe.window.offsets)
        if scan.missing and projection is not None:
            self._fill_features(np.concatenate(scan.missing), projection)

    def _fill_features(self, missing: Array, projection: Array) -> None:
        """Carry each feature's anomaly into its gaps, damped, in the share that is missing."""
        steps, window, weights = self.record.series.steps, self.recipe.window, projection.astype(float) ** 2
        gappy: Array = missing.max((1, 2)) > 0
        if self.recipe.missing == "drop":
            self.origins = self.origins[~gappy[rows_at(steps, steps[self.origins, None] + window.offsets)].any(1)]
        total = np.maximum(weights.sum(0), np.finfo(float).tiny)
        damping = window.between(autocorrelation(self.changes[-1])[1], window.leads[:1], np.zeros(1, int))[0, 0]
        carried = missing / total * (damping @ weights / total)
        for row in 1 + np.flatnonzero(gappy[1:] & (np.diff(steps) == 1)):
            self.features[row] += carried[row] * self.features[row - 1]

    def cycle(self, spans: int) -> Array:
        record = self.record
        return fit_cycle(self.recipe.cycle, record.pasts[spans - 1], self.smoothing, record.series.schema.variable)

    def memory(self, spans: int) -> Memory:
        window, schema = self.recipe.window, self.record.series.schema
        variance, correlation = autocorrelation(self.changes[spans - 1])
        targets = schema.target_cells
        weights = np.zeros((2, len(window.lags), window.horizon, targets), self.record.series.dtype)
        if self.recipe.persistence:
            counts = self.changes[spans - 1][1, 0] * (variance > 0)
            pooled = autoregression(window, pooled_correlation(correlation, counts, schema.variable), counts.max())
            weights[0] = autoregression(window, correlation[:, :targets], counts[:targets])
            weights[1] = pooled[..., schema.variable[:targets]]
        return Memory(variance, correlation, weights)

    def problem(self, spans: int, coefficients: Array, memory: Memory) -> LaggedProblem:
        """The regression on the first `spans`, of the anomalies from the cycle that has these `coefficients`."""
        assert self.compression is not None
        window, steps, features = self.recipe.window, self.record.series.steps, self.features
        if coefficients is not self.coefficients:
            shift = np.nan_to_num(self.coefficients - coefficients).astype(self.compression.projection.dtype)
            features = features + (self.recipe.cycle.design(steps) @ (shift @ self.compression.projection))[:, None]
        origins = self.origins[self.origins + window.horizon < self.record.schedule.edges[spans]]
        known = self.compression.of_persistence(memory.weights.mean(0))
        return LaggedProblem(features, steps, origins, window, self.compression, known)


def scanner(record: Record, recipe: Recipe, coefficients: Array, projection: Array | None = None) -> Scanner:
    series = record.series
    if projection is None:
        projection = np.empty((coefficients.shape[1], 0), series.dtype)
    return Scanner(
        recipe.cycle, coefficients.astype(series.dtype), recipe.window, projection,
        bool(record.gaps.any()), series.steps, record.schedule.edges,
    )  # fmt: skip
