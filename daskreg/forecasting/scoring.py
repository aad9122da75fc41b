"""Summing the scores of a fit and of its baselines over the same observations."""

from dataclasses import dataclass

import numpy as np

from daskreg.engine.reduction import Reduction, reduce_rows
from daskreg.engine.segments import Batches, Cost
from daskreg.estimators.fit_space import add_all
from daskreg.forecasting.baselines import Baselines
from daskreg.forecasting.calibration import Fit
from daskreg.forecasting.series import Schema, Series
from daskreg.forecasting.windows import WindowReader, Windows, window_arrays
from daskreg.maths.lagged import direct_broadcasts
from daskreg.maths.scores import SUMS, score_sums
from daskreg.maths.tensor import Array

# A window is worked on in about this many arrays of its size at once, and with this much arithmetic a value.
_COPIES, _FLOPS = 8, 3000


def score(fit: Fit, baselines: Baselines, series: Series, origins: Array, level: float, strict: bool) -> Array:
    """The (systems, sums, leads, cells) `score_sums` of the forecasts from `origins`, the fit's first."""
    window, schema = fit.terms.window, series.schema
    values = len(schema.variable) * len(window.offsets)
    arrays, read = window_arrays(series, origins, window.offsets, series.dtype, 8 * values)
    ends = [spread.ends(level).astype(series.dtype) for spread in (fit.spread, *baselines.spreads)]
    size, values = 8 * len(ends) * SUMS * window.horizon * schema.target_cells, values * series.member_count
    cost = Cost(size, row_flops=_FLOPS * values, row_bytes=8 * _COPIES * values, batch_rows=16)
    return reduce_rows(arrays, Reduction(_Scorer(fit, baselines, ends, schema, read, strict), add_all, cost, "Scoring"))


@dataclass(frozen=True)
class _Scorer:
    """Forecasts and observations are taken as anomalies from the baselines' climatology."""

    fit: Fit
    baselines: Baselines
    ends: list[Array]
    schema: Schema
    read: WindowReader
    strict: bool

    def __call__(self, batches: Batches) -> Array:
        sums = np.zeros((len(self.ends), SUMS, *self.ends[0].shape[1:]))
        for _, blocks in batches:
            with direct_broadcasts():
                self._add(sums, self.read(*[block.reshape(-1, *block.shape[2:]) for block in blocks]))
        return sums

    def _add(self, sums: Array, windows: Windows) -> None:
        terms, climatology, steps = self.fit.terms, self.baselines.climatology, windows.steps
        if self.strict:
            windows.check_complete(terms.masked, self.schema)
        recent, observed = np.split(windows.values, [len(terms.window.lags)], axis=1)
        climate = climatology.climate(steps, recent.dtype)
        anomalies = observed[..., : self.schema.target_cells] - climate
        seen = np.isfinite(anomalies) & self.fit.seasons.cover(steps[:, None] + terms.window.leads)[..., None]
        unseen = None if seen.all() else ~seen

        history = terms.history(steps, recent)
        own = terms.climate(steps, recent.dtype)
        own -= climate
        own += terms.anomaly(history)
        latest = climatology.history(steps, recent).anomalies[:, :1, : self.schema.target_cells]
        forecasts = [own, *(latest * weight.astype(latest.dtype) for weight in self.baselines.weights)]
        spreads = [self.fit.spread, *self.baselines.spreads]
        if unseen is not None:
            for values in (anomalies, *forecasts):
                np.copyto(values, 0, where=unseen)
        for total, forecast, spread, (lower, upper) in zip(sums, forecasts, spreads, self.ends, strict=True):
            errors, size = anomalies - forecast, spread.size(terms, history)
            covered = (errors >= lower * size) & (errors <= upper * size)
            total += score_sums(errors, forecast, anomalies, spread.crps(errors, size), covered, seen)
