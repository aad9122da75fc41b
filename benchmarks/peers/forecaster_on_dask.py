"""A plain `dask.array` peer of the forecaster."""

from dataclasses import dataclass
from functools import partial
from statistics import NormalDist

import dask
import dask.array as da
import numpy as np

from benchmarks.peers.forecaster import refit_spans


def _flat(windows):
    return windows.reshape(len(windows), -1)


def _products(block, lags, centre):
    """Of one block of windows, the products of [1, X] with [1, X, Y], and the squares of Y."""
    x = np.column_stack([np.ones(len(block)), _flat(block[..., :lags] - centre)])
    y = _flat(block[..., lags:] - centre)
    return np.concatenate([(x.T @ x).ravel(), (x.T @ y).ravel(), np.einsum("nq,nq->q", y, y)])[None]


def _forecast(block, coefficients, intercept):
    return (_flat(block) @ coefficients + intercept).reshape(*block.shape[:-1], -1)


@dataclass
class DaskLagged:
    """Ridge on stacked lags from one pass, with the best of `ridges` by generalised cross-validation."""

    ridges: np.ndarray
    lags: int = 3
    horizon: int = 6

    def _windows(self, series, length):
        return da.lib.stride_tricks.sliding_window_view(series, length, axis=0, automatic_rechunk=False)

    def fit(self, series):
        windows, cells = self._windows(series, self.lags + self.horizon), series[0].size
        p, q, centre = cells * self.lags + 1, cells * self.horizon, float(series[0].mean())
        sums = windows.map_blocks(
            partial(_products, lags=self.lags, centre=centre),
            drop_axis=range(2, windows.ndim),
            chunks=(1, p * p + p * q + q),
            meta=np.empty((0, 0)),
        )
        xx, xy, squares = np.split(sums.sum(0).compute(), [p * p, p * (p + q)])
        xx, xy, count = xx.reshape(p, p), xy.reshape(p, q), len(windows)
        x_mean, y_mean = xx[0, 1:] / count, xy[0] / count
        values, vectors = np.linalg.eigh(xx[1:, 1:] - count * np.outer(x_mean, x_mean))
        cross, shrink = vectors.T @ (xy[1:] - count * np.outer(x_mean, y_mean)), 1 / (values + self.ridges[:, None])
        residual = squares - count * y_mean**2 - (2 * shrink - values * shrink**2) @ cross**2
        freedom = count - 1 - shrink @ values
        best = np.argmin(residual.sum(1) / freedom**2)
        self.coefficients = vectors @ (shrink[best, :, None] * cross)
        self.intercept = y_mean + centre - (x_mean + centre) @ self.coefficients
        self.spread = np.sqrt(residual[best] / freedom[best]).reshape(*series.shape[1:], self.horizon)
        return self

    def _predict(self, windows):
        model = dask.delayed(self.coefficients), dask.delayed(self.intercept)
        return windows.map_blocks(_forecast, *model, chunks=(*windows.chunks[:-1], self.horizon), meta=windows._meta)

    def predict(self, series):
        return self._predict(self._windows(series, self.lags))

    def predict_interval(self, series, level=0.95):
        forecast, half = self.predict(series), NormalDist().inv_cdf((1 + level) / 2) * self.spread
        return forecast - half, forecast + half

    def backtest(self, series):
        """The squared errors of each refit, by cell and lead."""
        errors = []
        for start, stop in refit_spans(len(series)):
            windows = self._windows(series[start - self.lags : stop], self.lags + self.horizon)
            forecast = self.fit(series[:start])._predict(windows[..., : self.lags])
            errors.append(da.square(forecast - windows[..., self.lags :]).mean(0))
        return dask.compute(*errors)
