"""Posing the problem in standard units, where the noise is white and X and Y have unit mean square."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from daskreg.maths.bayes.data import Data
from daskreg.maths.bayes.draws import Draws
from daskreg.maths.bayes.gaussian import CanonicalNormal
from daskreg.maths.bayes.model import InverseGamma, Prior, State, TuckerProblem
from daskreg.maths.bayes.noise import Noise, whiten
from daskreg.maths.bayes.statistics import Rows, Statistics, Sums
from daskreg.maths.tensor import Array, Shape, Tucker


@dataclass(frozen=True)
class StatedNormal:
    """A user's prior: `mean` is shaped like the array, and `covariance` is over its row-major entries."""

    mean: Array
    covariance: Array

    def mapped(self, matrix: Array) -> "StatedNormal":
        """The prior that this implies for `matrix` times a factor."""
        joint = np.kron(matrix, np.eye(self.mean.shape[1]))
        return StatedNormal(matrix @ self.mean, joint @ self.covariance @ joint.T)

    def canonical(self, unit: float = 1.0) -> CanonicalNormal:
        precision = np.linalg.inv(self.covariance / unit**2)
        return CanonicalNormal(precision, precision @ self.mean.ravel() / unit)


@dataclass(frozen=True)
class Specification:
    """What the user asks for, in the data's units. None leaves a prior at its default, or Σ_E estimated."""

    min_rank: Shape
    max_rank: Shape
    noise: Noise | None = None
    factor_priors: tuple[StatedNormal | None, ...] = ()
    core_prior: StatedNormal | None = None
    noise_variance_prior: InverseGamma | None = None
    rank_odds: float = Prior.rank_odds


@dataclass(frozen=True)
class Units:
    """Standard X is X / `x_scale`, and standard Y is Y whitened by `noise`, over `y_scale`.

    The likelihood is raised to the power `worth`, which is below one where samples are not independent.
    """

    x_scale: float
    y_scale: float
    noise: Noise
    worth: float = 1.0

    def draws(self, states: Sequence[State]) -> Draws:
        """The coefficients of `states` in the data's own units."""
        draws = Draws.join([Draws.one(state.core, state.factors) for state in states])
        inputs = len(draws.factors) - len(self.noise)
        outputs = [mode.colour(v, 1) for mode, v in zip(self.noise, draws.factors[inputs:], strict=True)]
        return Draws(draws.cores * (self.y_scale / self.x_scale), (*draws.factors[:inputs], *outputs))

    def convert(self, state: State, old: "Units") -> State:
        """The same coefficient as `state` has in the `old` units."""
        inputs, ratio = len(state.factors) - len(self.noise), old.y_scale / self.y_scale
        modes = zip(self.noise, old.noise, state.factors[inputs:], strict=True)
        outputs = [new.whiten(previous.colour(v, 0), 0) for new, previous, v in modes]
        variances = state.noise_variance * ratio**2, state.core_variance * ratio**2
        return State(state.core * ratio, (*state.factors[:inputs], *outputs), *variances)


def standard_units(data: Data, noise: Noise, fit: Tucker | None = None) -> Units:
    """`fit` is needed only for correlated noise without the whole of YᵀY; see `Data.whitened_squares`."""
    return Units(data.x_scale, sqrt(data.whitened_squares(noise, fit) / data.observations), noise)


def pose(data: Data, specification: Specification, units: Units) -> TuckerProblem:
    spectrum = data.input_spectrum
    return TuckerProblem(
        statistics=_standard_statistics(data.statistics, units),
        y_squares=data.observations * units.worth,
        observations=data.observations * units.worth,
        prior=_standard_prior(specification, data.statistics, units),
        min_rank=specification.min_rank,
        max_rank=specification.max_rank,
        input_spectrum=spectrum and spectrum._replace(values=spectrum.values * units.worth),
    )


def _standard_statistics(statistics: Statistics, units: Units) -> Statistics:
    if isinstance(statistics, Rows):
        root = sqrt(units.worth)
        return Rows(statistics.x, whiten(statistics.y, units.noise, 1 / units.y_scale)).scaled(root, root)
    return Sums(statistics.sxx * units.worth, whiten(statistics.sxy, units.noise, units.worth / units.y_scale))


def _standard_prior(specification: Specification, statistics: Statistics, units: Units) -> Prior:
    prior = Prior.default(statistics.input_shape, statistics.output_shape)
    factors, inputs = list(prior.factors), len(statistics.input_shape)
    for mode, stated in enumerate(specification.factor_priors):
        if stated is not None:
            if mode >= inputs:
                stated = stated.mapped(units.noise[mode - inputs].whiten(np.eye(len(stated.mean)), 0))
            factors[mode] = stated.canonical()
    core, variance = specification.core_prior, specification.noise_variance_prior
    if variance is not None:
        prior = replace(prior, noise_variance=InverseGamma(variance.shape, variance.scale / units.y_scale**2))
    if core is not None:
        prior = replace(prior, core=core.canonical(units.y_scale / units.x_scale))
    return replace(prior, factors=tuple(factors), rank_odds=specification.rank_odds)
