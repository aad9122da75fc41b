"""A fitted forecast as a sum of terms, and the spread of its errors. These are plain arrays, without labels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from daskreg.forecasting.compression import Compression
from daskreg.forecasting.windows import Windows
from daskreg.maths.accumulator import zero_cells
from daskreg.maths.buffers import scratch
from daskreg.maths.cycle import Cycle
from daskreg.maths.lagged import Window, take_rows
from daskreg.maths.persistence import fill_gaps, persist
from daskreg.maths.regression import Regression
from daskreg.maths.tensor import Array

_MOST_PATTERNS = 16


class History(NamedTuple):
    """What n forecasts start from: the `steps` of their origins, and the (n, lags) `places` of their lags among some
    `rows` of anomalies, gaps filled. Overlapping forecasts share their rows, and so any work on those.

    `unknown` is the (n, cells) share of the newest anomaly's variance that a gap hides, if there is one.
    """

    steps: Array
    rows: Array
    places: Array
    unknown: Array | None

    @property
    def anomalies(self) -> Array:
        """(n, lags, cells)."""
        return take_rows(self.rows, self.places)


@dataclass(frozen=True)
class TensorTerm:
    """The model's forecast of the features, as anomalies of the cells, times a `weight`.

    That is (leads, cells), or (leads, 1) for one variable.
    """

    compression: Compression
    regression: Regression
    weight: Array

    def inputs(self, history: History) -> Array:
        return np.asarray((history.rows @ self.compression.projection)[history.places].reshape(len(history.steps), -1))

    def __call__(self, history: History) -> Array:
        scores = self.regression.transform(self.inputs(history))
        features = scratch((len(scores), len(self.regression.outputs.centre)), float)
        features = self.regression.predict_from_scores(scores, features).astype(history.rows.dtype, copy=False)
        if self.weight.shape[1] == 1:  # the features are fewer than the cells
            features *= self.weight.repeat(len(self.compression.patterns))
            return self._cells(features)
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

    def anomalies(self, windows: Windows) -> Array:
        """Each of the rows less its cycle and trend, as (rows × members, cells)."""
        values, count = windows.values, len(windows.steps)
        anomalies = scratch(values.shape, values.dtype)
        climate = self.cycle.evaluate(self.coefficients, windows.steps, values.dtype)
        np.subtract(values[:count], climate[:, None], out=anomalies[:count])
        anomalies[count:] = np.nan
        return anomalies.reshape(-1, values.shape[2])

    def observed(self, windows: Windows, anomalies: Array) -> Array:
        """The `anomalies` of the targets at the leads, (n, leads, target cells)."""
        return take_rows(anomalies, windows.places[:, len(self.window.lags) :])[..., : self.persistence.shape[2]]

    def history(self, windows: Windows, anomalies: Array) -> History:
        places = windows.places[:, : len(self.window.lags)]
        if (masked := self.masked).any():
            zero_cells(anomalies := np.positive(anomalies, out=scratch(anomalies.shape, anomalies.dtype)), masked)
        if np.isfinite(anomalies).all():
            return History(windows.origins, anomalies, places, None)
        # What fills a gap depends on the other lags, so each forecast needs rows of its own.
        recent = anomalies[places]
        unknown = fill_gaps(self.window, self.correlation, recent)
        places = np.arange(places.size).reshape(places.shape)
        return History(windows.origins, recent.reshape(places.size, -1), places, unknown)

    def anomaly(self, history: History) -> Array:
        """What the forecast adds to the cycle and trend, (n, leads, target cells)."""
        anomaly = persist(self.persistence, history.anomalies)
        if self.tensor is not None:
            anomaly += self.tensor(history)
        return anomaly
