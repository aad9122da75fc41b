"""How far observations lie from a forecast: by its errors out of sample, or by a posterior."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from daskreg.forecasting.terms import History, TensorTerm, Terms
from daskreg.maths.buffers import scratch
from daskreg.maths.lagged import take_rows
from daskreg.maths.scores import ErrorShape, crps
from daskreg.maths.tensor import Array

_QUIETEST_SEASON, _GREATEST_UNREST = 0.1, 10


@dataclass(frozen=True)
class Sizes:
    """Each cell's `mean` absolute anomaly, and the coefficients of its seasonal cycle, relative to that mean."""

    mean: Array
    season: Array

    def at(self, terms: Terms, steps: Array, dtype: np.dtype) -> Array:
        return terms.cycle.evaluate(self.season, steps, dtype, least=_QUIETEST_SEASON)

    def unrest(self, terms: Terms, history: History) -> Array:
        """By what share the latest anomalies are larger than is usual for their season, as (n, 1, cells)."""
        rows, varies = history.rows[:, : len(self.mean)], self.mean > 0
        recent = take_rows(np.abs(rows, out=scratch(rows.shape, rows.dtype)), history.places)
        unrest = recent.sum(1, out=scratch((len(recent), 1, len(varies)), rows.dtype), keepdims=True)
        unrest *= (varies / np.where(varies, self.mean * recent.shape[1], 1)).astype(recent.dtype)
        unrest /= self.at(terms, history.steps[:, None], recent.dtype)
        unrest -= varies.astype(recent.dtype)
        unrest.clip(-1, _GREATEST_UNREST, out=unrest)
        if history.unknown is not None:
            unrest *= 1 - history.unknown[:, None, : len(self.mean)]  # a gap is no sign of calm
        return np.asarray(unrest)


@dataclass(frozen=True)
class Spread:
    """error = scale × season × (1 + response × unrest) × a draw from the shape of its lead and variable.

    Attributes
    ----------
    scale, response : (leads, cells).
    variable : the number of each cell's variable.
    quantiles : of each `ErrorShape`, (leads, variables, quantiles), or with one lead where they all share it.
    growth : (leads, cells), by how much the variance grows if the newest observation is unknown.
    predictive : a Bayesian model's predictive distribution. `scale` then covers what its features leave out.
    """

    scale: Array
    variable: Array
    quantiles: Array
    growth: Array | None = None
    sizes: Sizes | None = None
    response: Array | None = None
    predictive: Any = None

    @classmethod
    def normal(cls, scale: Array) -> "Spread":
        return cls(scale, np.zeros(scale.shape[1], int), ErrorShape.normal().quantiles[None, None])

    def size(self, terms: Terms, history: History) -> Array:
        """The scale of each error, which broadcasts to (n, leads, cells)."""
        dtype = history.rows.dtype
        size = self.scale[None].astype(dtype)
        if self.predictive is not None and terms.tensor is not None:
            size = np.sqrt(size**2 + self._posterior_variance(terms.tensor, history))
        if self.sizes is None:
            return size
        out = scratch((len(history.steps), *self.scale.shape), dtype)
        if self.response is not None:
            np.multiply(self.sizes.unrest(terms, history), size * self.response.astype(dtype), out=out)
            size = np.add(out, size, out=out)
        return np.asarray(np.multiply(size, self.widening(terms, history), out=out))

    def widening(self, terms: Terms, history: History) -> Array:
        """What the season, and gaps in the latest observations, multiply the scale by."""
        assert self.sizes is not None and self.growth is not None
        factor = self.sizes.at(terms, history.steps[:, None] + terms.window.leads, history.rows.dtype)
        if history.unknown is not None:
            factor, (forecasts, cells) = factor.copy(), np.nonzero(history.unknown[:, : self.growth.shape[1]])
            factor[forecasts, :, cells] *= np.sqrt(1 + history.unknown[forecasts, cells, None] * self.growth.T[cells])
        return factor

    def _posterior_variance(self, tensor: TensorTerm, history: History) -> Array:
        squares = tensor.compression.patterns**2
        variance = np.nan_to_num(self.predictive.std(tensor.inputs(history))) ** 2
        return np.asarray(variance.reshape(len(variance), -1, len(squares)) @ squares)

    def ends(self, level: float) -> Array:
        """The (2, leads, cells) ends of the central interval, in units of `size`."""
        tails = np.array([1 - level, 1 + level]) / 2
        ends = np.array([[ErrorShape(shape).quantile(tails) for shape in shapes] for shapes in self.quantiles])
        return np.broadcast_to(ends.transpose(2, 0, 1).take(self.variable, 2), (2, *self.scale.shape))

    @cached_property
    def _crps_tables(self) -> Array:
        return np.array([ErrorShape(shape).crps_table() for shapes in self.quantiles for shape in shapes])

    def crps(self, errors: Array, size: Array) -> Array:
        """The score of (n, leads, cells) observations that lie `errors` above the forecast."""
        leads, variables, _ = self.quantiles.shape
        return crps(errors, size, self._crps_tables, np.arange(leads)[:, None] * variables + self.variable)
