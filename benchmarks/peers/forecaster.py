"""Peers of the forecaster."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from benchmarks.peers.linear import Flattened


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
        return self

    def predict(self, series):
        return self.fitted.predict(self._windows(series, self.lags))

    def backtest(self, series, origins=5):
        """The squared errors of refits at evenly spaced origins in the second half."""
        ends = np.linspace(len(series) // 2, len(series), origins + 1).astype(int)
        errors = []
        for start, stop in pairwise(ends):
            truth = self._windows(series[start:stop], self.horizon)
            predicted = self.fit(series[:start]).predict(series[start - self.lags : stop])
            errors.append(np.square(predicted[: len(truth)] - truth).mean(0))
        return errors
