"""Summing the scores of a fit and of its baselines over the same observations."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskreg.engine.reduction import Reduction, reduce_rows
from daskreg.engine.segments import LARGEST_SLAB, AnyArray, Batches, Cost, plain
from daskreg.estimators.fit_space import add_all
from daskreg.forecasting.baselines import Baselines
from daskreg.forecasting.calibration import Fit
from daskreg.forecasting.series import Schema, Series
from daskreg.forecasting.windows import Stretch, Windows, tile_size
from daskreg.maths.buffers import scratch
from daskreg.maths.lagged import direct_broadcasts
from daskreg.maths.scores import SUMS, score_sums
from daskreg.maths.tensor import Array

_FLOPS = 10_000
"""Scoring one lead of one cell takes as long as this much arithmetic in a matrix product."""


def score(fit: Fit, baselines: Baselines, series: Series, origins: Array, level: float, strict: bool) -> Array:
    """The (systems, sums, leads, cells) `score_sums` of the forecasts from `origins`, the fit's first."""
    window, schema = fit.terms.window, series.schema
    width = window.horizon * schema.target_cells
    ends = [spread.ends(level).astype(series.dtype) for spread in (fit.spread, *baselines.spreads)]
    stretches: AnyArray
    if series.lazy:
        from daskreg.forecasting.lazy import LazyStretches

        stretches = LazyStretches(series, origins, window.offsets, 8 * len(schema.variable)).objects()
    else:
        step = max(1, tile_size(len(ends) * width) // series.member_count)
        arrays, parts = list(map(plain, series.arrays)), np.array_split(origins, 1 + (len(origins) - 1) // step)
        stretches = np.array([Stretch(series.steps, arrays, series.steps[part]) for part in parts], object)
    flops = _FLOPS * width * len(origins) * series.member_count / len(stretches)
    cost = Cost(8 * len(ends) * SUMS * width, flops, row_bytes=LARGEST_SLAB, batch_rows=1)
    scorer = _Scorer(fit, baselines, ends, schema, strict, series.dtype)
    return reduce_rows([stretches], Reduction(scorer, add_all, cost, "Scoring"))


@dataclass(frozen=True)
class _Scorer:
    """Forecasts and observations are taken as anomalies from the baselines' climatology."""

    fit: Fit
    baselines: Baselines
    ends: list[Array]
    schema: Schema
    strict: bool
    dtype: np.dtype

    def __call__(self, batches: Batches) -> Array:
        sums = np.zeros((len(self.ends), SUMS, *self.ends[0].shape[1:]))
        for stretch in (stretch for _, [stretches] in batches for stretch in stretches):
            for tile in stretch.tiles(len(sums) * sums[0, 0].size):
                self._add(sums, stretch.windows(self.fit.terms.window.offsets, self.dtype, tile))
        return sums

    @direct_broadcasts()
    def _add(self, sums: Array, windows: Windows) -> None:
        terms, climatology = self.fit.terms, self.baselines.climatology
        if self.strict:
            windows.check_complete(terms.masked, self.schema)
        own, usual = terms.anomalies(windows), climatology.anomalies(windows)
        history, observed = terms.history(windows, own), terms.observed(windows, usual)
        seen = np.isfinite(observed) & self.fit.seasons.cover(history.steps[:, None] + terms.window.leads)[..., None]
        latest = climatology.history(windows, usual).anomalies[:, :1, : self.schema.target_cells]
        spare = partial(scratch, observed.shape, self.dtype)
        forecasts = [terms.anomaly(history)]
        forecasts += [np.multiply(latest, weight.astype(self.dtype), out=spare()) for weight in self.baselines.weights]
        with np.errstate(invalid="ignore"):
            forecasts[0] += terms.observed(windows, np.subtract(usual, own, out=scratch(own.shape, self.dtype)))
        if not seen.all():
            observed = np.where(seen, observed, 0)
            for forecast in forecasts:
                np.copyto(forecast, 0, where=~seen)
        spreads = [self.fit.spread, *self.baselines.spreads]
        for total, forecast, spread, (lower, upper) in zip(sums, forecasts, spreads, self.ends, strict=True):
            errors, size = np.subtract(observed, forecast, out=spare()), spread.size(terms, history)
            end = scratch(size.shape, self.dtype)
            covered = errors >= np.multiply(lower, size, out=end)
            covered &= errors <= np.multiply(upper, size, out=end)
            total += score_sums(errors, forecast, observed, spread.crps(errors, size), covered, seen)
