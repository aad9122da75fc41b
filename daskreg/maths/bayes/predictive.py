"""The posterior predictive distribution, on the user's cells and in the user's units."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np
from numpy.random import Generator
from scipy.special import stdtrit

from daskreg.maths.bayes.draws import Draws, spread
from daskreg.maths.bayes.leverage import Leverage, StdSeries, fit_leverage
from daskreg.maths.encoding import Encoding
from daskreg.maths.tensor import Array, mode_products, project

# The variance over this many draws is within about a tenth, and is itself a small part of most intervals.
_VARIANCE_DRAWS = 256
# Fewer will do for a variance that is this slight beside the noise.
_ROUGH_DRAWS, _SLIGHT = 24, 0.01
# With more features than this, predicting with each draw is quicker than using their covariances.
_FEW_FEATURES = 64
# Quantiles use at least the fewest draws, and more while one input cell's coefficients fit the budget.
_FEWEST_QUANTILE_DRAWS, _VALUES = 200, 1 << 23


@dataclass(frozen=True)
class Predictive:
    """y = outputs.decode(⟨inputs.encode(x) − x_mean, B⟩ + y_mean) + the intercept's error + noise.

    Attributes
    ----------
    draws, noise_scales : draws of B, and with each the ratio of its σ to the typical one.
    noise_std : the typical standard deviation of each cell's noise; NaN where masked.
    correlation_roots : for each mode of Y, the root of the noise's correlation, or None for the identity.
    intercept_share : in each cell, the intercept's variance over the noise's: 1 / N for N independent values.
    freedom : the degrees of freedom behind each `noise_std`.
    """

    inputs: Encoding
    outputs: Encoding
    x_mean: Array
    y_mean: Array
    draws: Draws
    noise_scales: Array
    noise_std: Array
    correlation_roots: tuple[Array | None, ...]
    intercept_share: Array
    freedom: float
    leverage: Leverage | None = None

    @property
    def row_bytes(self) -> int:
        return 8 * max(len(self.inputs.centre), 4 * len(self.outputs.centre), self._pairs)

    def quantile(self, level: float) -> float:
        """The half-width of a central interval, in units of `std`."""
        return float(stdtrit(self.freedom, (1 + level) / 2))

    def std(self, x: Array, noise: bool = True, times: float = 1.0, out: Array | None = None) -> Array:
        """The (n, Q) standard deviation of new outputs or, without `noise`, of their mean, `times` a number."""
        if noise and self.series is not None:
            return np.asarray(np.matmul(self.series_terms(x) * times, self.series.weights, out=out))
        rest = (noise + self.intercept_share) * self.noise_std**2
        variance: Array = np.multiply(self._variance(self._features(x)) + rest, times**2, out=out)
        return np.sqrt(variance, out=variance)

    @cached_property
    def series(self) -> StdSeries | None:
        """Where the shortcut holds, `std` is `series_terms` times the weights of this."""
        if self.leverage is None:
            return None
        return StdSeries.of(self.leverage.levels, (1 + self.intercept_share) * self.noise_std**2)

    def series_terms(self, x: Array) -> Array:
        assert self.leverage is not None and self.series is not None
        return self.series.terms(self.leverage.of(self._features(x)))

    def with_leverage(self, trials: Array, rng: Generator) -> "Predictive":
        """With the shortcut for `std`, if it holds on `trials`, which are typical centred features."""
        noise = self.noise_std**2
        exact = self._spread(trials, _ROUGH_DRAWS)
        if len(self.draws) > _ROUGH_DRAWS and (exact.mean(0) > _SLIGHT * noise).any():
            exact = self._spread(trials, _VARIANCE_DRAWS)
        return replace(self, leverage=fit_leverage(self.draws, self._input_modes, trials, exact, noise, rng))

    def _variance(self, features: Array) -> Array:
        """Of the prediction over the draws."""
        if self._covariances is None:
            return self._spread(features, _VARIANCE_DRAWS)
        pairs = (features[:, :, None] * features[:, None]).reshape(len(features), len(self._covariances))
        return np.asarray(np.maximum(pairs @ self._covariances, 0))

    def _spread(self, features: Array, most: int) -> Array:
        """`_variance` by its definition, over at `most` so many draws."""
        draws = self.draws[spread(len(self.draws), most)]
        first = self._effects(draws[:1], features)[0]
        total, squares = np.zeros_like(first), np.zeros_like(first)
        for block in draws.blocks(max(first.size, features.size // 4)):
            offsets = self._effects(block, features)
            offsets -= first
            total += offsets.sum(0)
            squares += np.einsum("dnq,dnq->nq", offsets, offsets)
        return np.asarray(np.maximum(squares - total**2 / len(draws), 0) * (self._unit**2 / max(len(draws) - 1, 1)))

    def sample(self, x: Array, rows: Array, count: int, seed: int) -> Array:
        """(n, count, Q) new outputs. Each draw has one coefficient and intercept for all rows.

        The noise is seeded by the numbers of the `rows`, so it does not depend on how they are chunked.
        """
        which = np.arange(count) * len(self.draws) // count
        features, shape = self._features(x), (count, len(self.noise_std))
        noise = np.array([np.random.default_rng([seed, row + 1]).standard_normal(shape) for row in rows.ravel()])
        noise += np.sqrt(self.intercept_share) * np.random.default_rng([seed, 0]).standard_normal(shape)
        values = mode_products(noise.reshape(-1, *self.outputs.shape), self.correlation_roots, 1).reshape(noise.shape)
        values *= np.outer(self.noise_scales[which], self.noise_std)
        values += self.outputs.decode(self.y_mean[None])
        blocks = self.draws[which].blocks(len(x) * max(features.shape[1], shape[1]))
        values += np.concatenate([self._effects(block, features) for block in blocks]).swapaxes(0, 1) * self._unit
        return values

    @property
    def quantile_draws(self) -> int:
        return min(len(self.draws), max(_FEWEST_QUANTILE_DRAWS, _VALUES // len(self.noise_std)))

    def coefficient_interval(self, cells: Array, level: float) -> Array:
        """(n, 2, Q) quantiles of the coefficients of n flat input `cells`."""
        cells, draws = cells.ravel(), self._quantile_draws
        if self.inputs.factors:
            values = self._effects(draws, cell_features(self.inputs, cells))
        else:
            values = draws.rows(cells, self._input_modes)
            values = self.outputs.expand(values.reshape(-1, values.shape[2])).reshape(len(draws), len(cells), -1)
        bounds = np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=0).swapaxes(0, 1) * self._unit
        if self.inputs.gain is not None:
            bounds *= self.inputs.gain[cells, None, None]
        if self.inputs.mask is not None:
            bounds[self.inputs.mask[cells]] = np.nan
        return np.asarray(bounds)

    @property
    def _pairs(self) -> int:
        """How many pairs of features there are, if few enough for `_covariances`."""
        features, cells = len(self.x_mean), len(self.noise_std)
        return features**2 if features <= _FEW_FEATURES and _VARIANCE_DRAWS * features * cells <= _VALUES else 0

    @cached_property
    def _covariances(self) -> Array | None:
        """(P², Q): the covariance of each cell's coefficients."""
        if not self._pairs:
            return None
        draws = self.draws[spread(len(self.draws), _VARIANCE_DRAWS)]
        offsets = (self._effects(draws, np.eye(len(self.x_mean))) * self._unit).T
        offsets -= offsets.mean(2, keepdims=True)
        return np.asarray((offsets @ offsets.mT).reshape(len(offsets), -1).T / max(len(draws) - 1, 1))

    @cached_property
    def _quantile_draws(self) -> Draws:
        return self.draws[spread(len(self.draws), self.quantile_draws)]

    @cached_property
    def _unit(self) -> Array:
        """One unit of the fit in each cell's own units; NaN where masked."""
        inverse_gain = self.outputs.inverse_gain
        return np.where(np.isnan(self.noise_std), np.nan, 1.0 if inverse_gain is None else inverse_gain)

    @property
    def _input_modes(self) -> int:
        return max(len(self.inputs.shape), 1)

    def _features(self, x: Array) -> Array:
        return np.asarray(self.inputs.encode(x) - self.x_mean)

    def _effects(self, draws: Draws, features: Array) -> Array:
        """(draws, n, Q), in the units of the fit."""
        effects = draws.apply(features, self._input_modes).reshape(-1, prod(self.outputs.feature_shape))
        return self.outputs.expand(effects).reshape(len(draws), len(features), -1)


def cell_features(encoding: Encoding, cells: Array) -> Array:
    """The features of a unit change in each of some standardised `cells`."""
    units = np.zeros((len(cells), len(encoding.centre)))
    units[np.arange(len(cells)), cells] = 1.0
    return project(units.reshape(-1, *encoding.shape), encoding.factors, 1).reshape(len(cells), -1)
