"""Forecasts from chosen origins of a series: at once from NumPy data, lazily from Dask data."""

from dataclasses import dataclass
from itertools import pairwise
from math import prod

import numpy as np

from daskreg.engine.mapping import map_rows
from daskreg.engine.segments import AnyArray
from daskreg.forecasting.calibration import Fit
from daskreg.forecasting.series import Schema, Series
from daskreg.forecasting.windows import WindowReader, Windows, window_arrays
from daskreg.maths.lagged import direct_broadcasts
from daskreg.maths.tensor import Array

_TILE, _FEWEST_ROWS = 1 << 19, 16


@dataclass(frozen=True)
class _Predictor:
    """Gives the forecast or, with `ends`, the two ends of its interval."""

    fit: Fit
    schema: Schema
    read: WindowReader
    strict: bool
    ends: Array | None

    def __call__(self, *blocks: Array, out: Array | None = None) -> Array:
        """Works in tiles that stay in cache."""
        shape = self.fit.terms.persistence.shape[1:] if self.ends is None else self.ends.shape
        out = np.empty((len(blocks[0]), prod(shape))) if out is None else out
        tiles = -(-len(out) // max(_FEWEST_ROWS, _TILE // prod(shape[-2:])))
        with direct_broadcasts():
            for start, stop in pairwise(len(out) * tile // tiles for tile in range(tiles + 1)):
                self._fill(out[start:stop].reshape(-1, *shape), self.read(*[block[start:stop] for block in blocks]))
        return out

    def _fill(self, out: Array, recent: Windows) -> None:
        terms = self.fit.terms
        if self.strict:
            recent.check_complete(terms.masked, self.schema)
        history = terms.history(recent.steps, recent.values)
        forecast = terms.climate(history.steps, out.dtype, out if self.ends is None else None)
        forecast += terms.anomaly(history)
        forecast[~self.fit.seasons.cover(history.steps[:, None] + terms.window.leads)] = np.nan
        if self.ends is not None:
            np.multiply(self.fit.spread.size(terms, history)[:, None], self.ends, out=out)
            out += forecast[:, None]


def predict(
    fit: Fit, series: Series, origins: Array, strict: bool, dtype: np.dtype | type, level: float | None = None
) -> AnyArray:
    """(origins, members, leads, *cells). With a `level`, the two ends of the interval come before the leads."""
    window, schema = fit.terms.window, series.schema
    shape = (*[2] * (level is not None), window.horizon, *schema.targets.shape)
    row_bytes = 8 * (prod(shape) + len(window.lags) * len(schema.variable))
    arrays, read = window_arrays(series, origins, window.inputs, np.dtype(np.float64), row_bytes)
    predictor = _Predictor(fit, schema, read, strict, None if level is None else fit.spread.ends(level))
    return map_rows(predictor, arrays, shape, sample_axes=2, dtype=dtype, row_bytes=row_bytes, in_place=True)
