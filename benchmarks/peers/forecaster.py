"""Peers of the forecaster."""

from dataclasses import dataclass
from itertools import pairwise
from statistics import NormalDist
from typing import Any

import numpy as np

from benchmarks.peers.linear import Flattened

_SPREAD_STEPS = 256


def refit_spans(length, origins=5):
    """The rows that each of some evenly spaced refits in the second half has not seen, up to the next refit."""
    return pairwise(np.linspace(length // 2, length, origins + 1).astype(int).tolist())


@dataclass
class Lagged:
    """A flattened estimator from the last `lags` steps of a series to its next `horizon`."""

    estimator: Any
    lags: int = 3
    horizon: int = 6

    def _windows(self, series, length):
        return np.lib.stride_tricks.sliding_window_view(series, length, axis=0)

    def fit(self, series, _=None):
        windows = self._windows(series, self.lags + self.horizon)
        self.fitted = Flattened(self.estimator).fit(windows[..., : self.lags], windows[..., self.lags :])
        self.latest, self.spread = series[-_SPREAD_STEPS:], None
        return self

    def predict(self, series):
        return self.fitted.predict(self._windows(series, self.lags))

    def predict_interval(self, series, level=0.95):
        """Normal, with the spread of the latest residuals by cell and lead. That is measured once, on first use."""
        if self.spread is None:
            self.spread = np.sqrt(self._squared_errors(self.latest))
        forecast, half = self.predict(series), NormalDist().inv_cdf((1 + level) / 2) * self.spread
        return forecast - half, np.add(forecast, half, out=forecast)

    def _squared_errors(self, series):
        truth = self._windows(series[self.lags :], self.horizon)
        return np.square(self.predict(series[: -self.horizon]) - truth).mean(0)

    def backtest(self, series):
        """The squared errors of each refit, by cell and lead."""
        return [
            self.fit(series[:start])._squared_errors(series[start - self.lags : stop])
            for start, stop in refit_spans(len(series))
        ]
