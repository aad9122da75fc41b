"""A fitted forecast as a sum of terms, and the spread of its errors. These are plain arrays, without labels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskreg.forecasting.compression import Compression
from daskreg.maths.accumulator import zero_cells
from daskreg.maths.buffers import scratch
from daskreg.maths.cycle import Cycle
from daskreg.maths.lagged import Window
from daskreg.maths.persistence import fill_gaps, persist
from daskreg.maths.regression import Regression
from daskreg.maths.tensor import Array

_MOST_PATTERNS = 16


class History(NamedTuple):
    """What n forecasts start from: the `steps` of their origins, and the (n, lags, cells) anomalies, gaps filled.

    `unknown` is the (n, cells) share of the newest anomaly's variance that a gap hides, if there is one.
    """

    steps: Array
    anomalies: Array
    unknown: Array | None


@dataclass(frozen=True)
class TensorTerm:
    """The model's forecast of the features, as anomalies of the cells, times a `weight`.

    That is (leads, cells), or (leads, 1) for one variable.
    """

    compression: Compression
    regression: Regression
    weight: Array

    def inputs(self, anomalies: Array) -> Array:
        features = anomalies.reshape(-1, anomalies.shape[2]) @ self.compression.projection
        return np.asarray(features.reshape(len(anomalies), -1))

    def __call__(self, anomalies: Array) -> Array:
        features = self.regression.predict(self.inputs(anomalies)).astype(anomalies.dtype, copy=False)
        if self.weight.shape[1] == 1:  # the features are fewer than the cells
            return self._cells(features.reshape(len(features), len(self.weight), -1) * self.weight)
        cells = self._cells(features)
        cells *= self.weight
        return cells

    def patterns(self) -> Array:
        """What a unit score of each of the leading components adds to the forecast, before it is weighted."""
        count = len(self.regression.tucker.core)
        responses = self.regression.predict_from_scores(np.eye(min(count, _MOST_PATTERNS) + 1, count, -1))
        return self._cells(responses[1:] - responses[0])

    def _cells(self, features: Array) -> Array:
        patterns = self.compression.patterns
        rows = features.reshape(-1, len(patterns))
        if self.regression.outputs.mask is not None:
            rows = np.where(np.isnan(rows), 0, rows)
        cells = np.matmul(rows, patterns, out=scratch((len(rows), patterns.shape[1]), rows.dtype))
        return np.asarray(cells.reshape(len(features), -1, patterns.shape[1]))


@dataclass(frozen=True)
class Terms:
    """forecast = cycle and trend + persistence × the cell's own lags + tensor term.

    Attributes
    ----------
    coefficients : of the cycle's design, (size, cells), and NaN for a cell that was never observed.
    correlation : each cell's autocorrelation at the window's distances, which fills its gaps.
    persistence : (lags, leads, target cells).
    """

    window: Window
    cycle: Cycle
    coefficients: Array
    correlation: Array
    persistence: Array
    tensor: TensorTerm | None = None

    @property
    def masked(self) -> Array:
        return np.asarray(np.isnan(self.coefficients[0]))

    def history(self, steps: Array, recent: Array) -> History:
        """From the (n, lags, cells) values at the lags of each origin."""
        anomalies = self.cycle.evaluate(self.coefficients, steps[:, None] + self.window.inputs, recent.dtype)
        np.subtract(recent, anomalies, out=anomalies)
        if (masked := self.masked).any():
            zero_cells(anomalies, masked)
        return History(steps, anomalies, fill_gaps(self.window, self.correlation, anomalies))

    def climate(self, steps: Array, dtype: np.dtype, out: Array | None = None) -> Array:
        """The cycle and trend at the leads of each origin, (n, leads, target cells)."""
        coefficients = self.coefficients[:, : self.persistence.shape[2]]
        return self.cycle.evaluate(coefficients, steps[:, None] + self.window.leads, dtype, out)

    def anomaly(self, history: History) -> Array:
        """What the forecast adds to the `climate`."""
        anomaly = persist(self.persistence, history.anomalies)
        if self.tensor is not None:
            anomaly += self.tensor(history.anomalies)
        return anomaly
