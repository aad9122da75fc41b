"""Forecasts from chosen origins of a series: at once from NumPy data, lazily from Dask data."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from daskreg.engine.segments import AnyArray, plain
from daskreg.engine.threads import thread_map
from daskreg.forecasting.calibration import Fit
from daskreg.forecasting.series import Schema, Series
from daskreg.forecasting.windows import Stretch, Tile
from daskreg.maths.buffers import scratch
from daskreg.maths.lagged import direct_broadcasts
from daskreg.maths.tensor import Array


@dataclass(frozen=True)
class _Predictor:
    """Gives the forecast or, with `ends`, the two ends of its interval."""

    fit: Fit
    schema: Schema
    strict: bool
    ends: Array | None
    has_members: bool
    dtype: np.dtype

    def __call__(self, stretch: Stretch, on_threads: bool = False) -> list[Array]:
        _, leads, cells = self.fit.terms.persistence.shape
        shape = len(stretch.origins), stretch.arrays[0].shape[1], leads
        allocate = np.empty if on_threads else scratch
        results = [allocate((*shape, cells), self.dtype) for _ in range(1 if self.ends is None else 2)]
        tiles = stretch.tiles(max(leads * cells, len(self.schema.variable)))
        list((thread_map if on_threads else map)(partial(self._fill, results, stretch), tiles))
        results = [result.reshape(*shape, *self.schema.targets.shape) for result in results]
        return [result.swapaxes(1, 2) if self.has_members else result[:, 0] for result in results]

    @direct_broadcasts()
    def _fill(self, results: list[Array], stretch: Stretch, tile: Tile) -> None:
        terms, outs = self.fit.terms, [result[tile].reshape(-1, *result.shape[2:]) for result in results]
        windows = stretch.windows(terms.window.inputs, np.dtype(np.float64), tile)
        if self.strict:
            windows.check_complete(terms.masked, self.schema)
        history = terms.history(windows, terms.anomalies(windows))
        anomaly, steps = terms.anomaly(history), history.steps[:, None] + terms.window.leads
        anomaly[~self.fit.seasons.cover(steps)] = np.nan
        climate = terms.cycle.evaluate(terms.coefficients[:, : anomaly.shape[2]], steps, anomaly.dtype)
        forecast = np.add(climate, anomaly, out=outs[0] if self.ends is None else anomaly)
        if self.ends is not None:
            size = self.fit.spread.size(terms, history)
            for out, end in zip(outs, self.ends, strict=True):
                np.add(np.multiply(size, end, out=out), forecast, out=out)


def predict(
    fit: Fit, series: Series, origins: Array, strict: bool, dtype: np.dtype | type, level: float | None = None
) -> list[AnyArray]:
    """The forecast or, with a `level`, both ends of its interval: (origins, leads, any members, *cells)."""
    window, schema, members = fit.terms.window, series.schema, series.members.shape
    ends = None if level is None else fit.spread.ends(level)
    predictor = _Predictor(fit, schema, strict, ends, bool(members), np.dtype(dtype))
    if not series.lazy:
        return [*predictor(Stretch(series.steps, list(map(plain, series.arrays)), series.steps[origins]), True)]

    from daskreg.forecasting.lazy import LazyStretches

    count, shape = 1 if ends is None else 2, (window.horizon, *members, *schema.targets.shape)
    row_bytes = 8 * max(count * window.horizon * schema.target_cells, len(schema.variable))
    stretches = LazyStretches(series, origins, window.inputs, row_bytes)
    return [*stretches.map(predictor, count, shape, 2 if members else None, dtype)]
