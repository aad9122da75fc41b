"""Centred training data, and what is left of it after a fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod, sqrt

import numpy as np
from numpy.random import Generator

from daskreg.maths.bayes.draws import Draws
from daskreg.maths.bayes.matrices import kronecker
from daskreg.maths.bayes.noise import Noise, cell_variances, estimate_noise, whiten
from daskreg.maths.bayes.statistics import RESOLUTION, Rows, Statistics
from daskreg.maths.linalg import Spectrum
from daskreg.maths.moments import Moments
from daskreg.maths.tensor import Array, Tucker, mode_products, unfold

# A longer mode of Y is given a variance for each entry, but no correlations.
LONGEST_CORRELATED_MODE = 1024


@dataclass(frozen=True)
class Data:
    """In `statistics` X is divided by `x_scale`, its root mean square. All else is in the data's own units.

    `samples` is less one where the means were removed, which integrates out a flat prior on the intercept.
    `contrasts` are those of `long_run.block_contrasts`, if the samples came in blocks. `split` then gives the
    training and held-out parts of the data.
    """

    statistics: Statistics
    x_scale: float
    samples: int
    cell_squares: Array
    output_grams: dict[int, Array]
    syy: Array | None = None
    contrasts: Rows | None = None
    contrast_freedom: float = 0.0
    split: Callable[[], tuple["Data", "Data"]] | None = None

    @classmethod
    def of(cls, statistics: Statistics, moments: Moments, centred: bool) -> "Data":
        """`statistics` hold the X side of `moments`. Sample weights are relative, so are given a mean of one."""
        gain = moments.count / moments.weight
        x_scale = sqrt(statistics.x_squares().mean() / moments.weight) or 1.0
        grams = {axis: gram.sum(0) * gain for axis, gram in moments.grams.items() if moments.modes.probe(axis) is None}
        return cls(
            statistics.scaled(sqrt(gain) / x_scale, sqrt(gain)),
            x_scale,
            moments.count - centred,
            moments.y_squares.reshape(statistics.output_shape) * gain,
            {axis: gram for axis, gram in grams.items() if len(gram) <= LONGEST_CORRELATED_MODE},
            None if moments.syy is None else moments.syy * gain,
        )

    @property
    def varying(self) -> Array:
        """Masked and constant cells carry no noise, and so do not count as observations of it."""
        return self.cell_squares > 0

    @property
    def observations(self) -> int:
        return self.samples * int(self.varying.sum())

    @cached_property
    def input_spectrum(self) -> Spectrum | None:
        return self.statistics.gram_spectrum() if len(self.statistics.input_shape) == 1 else None

    def typical_inputs(self, count: int, rng: Generator) -> Array:
        """Centred rows with about the covariance of X."""
        return self.statistics.simulate(count, rng) * (self.x_scale / sqrt(self.samples))

    def whitened_squares(self, noise: Noise, fit: Tucker | None) -> float:
        """tr(Σ_E⁻¹ YᵀY).

        That is no function of the mode Grams. Where YᵀY itself is too large to keep, the residuals of
        `fit` stand in for it: noise with covariance σ² Σ_E has the same σ² whitened or not.
        """
        if all(covariance.root is None for covariance in noise):
            return float((self.cell_squares / cell_variances(noise)).sum())
        if self.syy is not None:
            return float(np.vdot(reduce(kronecker, [mode.precision() for mode in noise]), self.syy))
        assert fit is not None
        residual = self.residual_squares(fit).sum() / cell_variances(noise)[self.varying].mean()
        return float(residual) + self.whitened_gain(noise, fit)

    def whitened_gain(self, noise: Noise, fit: Tucker) -> float:
        """How much of `whitened_squares` a `fit` explains."""
        return 2 * float(np.vdot(*(whiten(part, noise) for part in self._explained(fit))))

    def residual_squares(self, fit: Tucker) -> Array:
        """Each cell's sum of squared residuals; zero for a cell that never varies, as its fit is exact."""
        return self._squares_left(*self._explained(fit))

    def residual_noise(self, draws: Draws) -> tuple[Array, Noise]:
        """The variance of each cell's residuals, and their separable covariance, averaged over `draws`."""
        squares, grams = np.zeros_like(self.cell_squares), dict(self.output_grams)
        for index in range(len(draws)):
            patterns, pull = (part * self.varying for part in self._explained(draws.tucker(index)))
            squares += self._squares_left(patterns, pull) / len(draws)
            for axis, gram in grams.items():
                half = unfold(patterns, axis + 1) @ unfold(pull, axis + 1).T / len(draws)
                grams[axis] = gram - half - half.T
        sums = by_mode(squares)
        for axis, gram in grams.items():
            np.fill_diagonal(gram, sums[axis])
            sums[axis] = gram
        return squares / self.samples, estimate_noise(sums, self.observations)

    def scores(self, draws: Draws) -> Array:
        """The residuals of the `contrasts`, which take the `draws` in turn."""
        assert self.contrasts is not None
        x, scores, count = self.contrasts.x, self.contrasts.y.copy(), len(draws)
        for index in range(min(count, len(x))):
            rows = x[index::count]
            fitted = draws[index : index + 1].apply(rows.reshape(len(rows), -1), x.ndim - 1)
            scores[index::count] -= fitted.reshape(-1, *scores.shape[1:])
        if not self.varying.all():
            scores *= self.varying
        return scores

    def _squares_left(self, patterns: Array, pull: Array) -> Array:
        squares = self.cell_squares - 2 * np.einsum("a...,a...->...", patterns, pull)
        return np.where(self.varying, np.maximum(squares, RESOLUTION * self.cell_squares), 0.0)

    def _explained(self, fit: Tucker) -> tuple[Array, Array]:
        """W and H, each (latent inputs, *outputs), such that the residuals' products are YᵀY − WᵀH − HᵀW."""
        inputs = len(self.statistics.input_shape)
        latent = self.statistics.on_inputs([factor for factor in fit.factors[:inputs] if factor is not None])
        count = prod(fit.rank[:inputs])
        patterns = mode_products(fit.core * self.x_scale, fit.factors[inputs:], inputs).reshape(count, -1)
        pull = latent.cross().reshape(count, -1) - latent.gram_times(patterns) / 2
        shape = (count, *self.statistics.output_shape)
        return patterns.reshape(shape), pull.reshape(shape)


def by_mode(squares: Array) -> list[Array]:
    """The diagonals of the mode Grams, from each cell's sum of squares."""
    return [unfold(squares, axis).sum(1) for axis in range(squares.ndim)]
