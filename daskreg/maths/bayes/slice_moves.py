"""Metropolis-Hastings over one dimension of the core, with that mode's whole factor integrated out.

A birth appends a slice drawn from its prior, and a death removes the slices' component along a unit
vector. The prior is unchanged by rotating the slices, so if that vector were uniform the two would be exact
reverses, accepted on the ratio of evidences alone. They would also almost never be accepted. So a death is
aimed at the weakest direction and half the births at the residual, and the ratio gains the densities of
those aims relative to the uniform. No step of a sweep depends on the basis of the slices, so the place of
the changed one is immaterial.
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from math import log, sqrt

import numpy as np
from numpy.random import Generator

from daskreg.maths.bayes.angular import AngularGaussian, Skewed, unit
from daskreg.maths.bayes.conditionals import Design, SeparableDesign
from daskreg.maths.bayes.gaussian import Gaussian
from daskreg.maths.bayes.matrices import add_to_diagonal, cholesky, complement, kronecker, solve_lower, spectrum
from daskreg.maths.bayes.model import State
from daskreg.maths.tensor import Array

# Aiming a birth is cubic in the length of a slice, and long slices are hit no better for it.
LONGEST_AIMED_SLICE = 64


@dataclass(frozen=True)
class BirthAim:
    """An even mixture of the uniform and `aimed`, over directions that the present slices do not span."""

    complement: Array
    aimed: Skewed

    def redirect(self, new_slice: Array, rng: Generator) -> Array:
        if rng.random() < 0.5:
            return new_slice
        free = new_slice @ self.complement
        redirected: Array = new_slice + self.complement @ (sqrt(free @ free) * self.aimed.draw(rng) - free)
        return redirected

    def log_density(self, new_slice: Array) -> float:
        return float(np.logaddexp(0, self.aimed.log_density(unit(new_slice @ self.complement)))) - log(2)


@dataclass(frozen=True)
class ModeTarget:
    """The distribution of one mode's slices, given the other factors and the variances."""

    design: Design
    factor_variance: float
    core_variance: float
    noise_variance: float

    @classmethod
    def at(cls, state: State, design: Design, factor_variance: float) -> "ModeTarget":
        return cls(design, factor_variance, state.core_variance, state.noise_variance)

    @cached_property
    def approximation(self) -> SeparableDesign:
        return self.design.separable()

    def factor_posterior(self, slices: Array) -> Gaussian:
        return self.design.posterior(slices, self.factor_variance, self.noise_variance)

    def row_precision(self, slices: Array) -> Array:
        """The posterior precision of a typical row of the factor."""
        information = self.approximation.slice_gram(slices) * (self._row_weight() / self.noise_variance)
        return add_to_diagonal(information, 1 / self.factor_variance)

    def death_aim(self, slices: Array, factor: Array) -> Skewed:
        """Favours the combinations of the factor's columns that are nearest zero, in standard errors."""
        root = cholesky(self.row_precision(slices))
        scores = factor @ root
        costs, axes = spectrum(scores.T @ self.approximation.weigh_rows(scores) / self._row_weight())
        return Skewed(root, AngularGaussian.like_bingham(axes, costs))

    def birth_aim(self, slices: Array, factor: Array) -> BirthAim | None:
        """Favours the slices that would explain most of the residual."""
        rank, length = slices.shape
        if not rank + 2 <= length <= LONGEST_AIMED_SLICE:
            return None
        free, columns = complement(slices.T), [gram.matrix for gram in self.approximation.columns]
        information = reduce(kronecker, columns) * (self._row_weight() / self.noise_variance)
        add_to_diagonal(information, 1 / (self.factor_variance * self.core_variance * length))
        whitened = solve_lower(cholesky(information), free)
        root = cholesky(whitened.T @ whitened)  # Of the covariance left once the other slices are refitted.
        scores = self.standard_residual(slices, factor) @ free @ root
        gains, axes = spectrum(scores.T @ scores)
        return BirthAim(free, Skewed(root, AngularGaussian.like_bingham(axes, -gains)))

    def standard_residual(self, slices: Array, factor: Array) -> Array:
        """The gradient of the log-likelihood in F Z, in coordinates that make its rows uncorrelated."""
        residual, rows = self.design.residual(factor, slices) / self.noise_variance, self.approximation.rows
        if rows is None:
            return residual
        standard: Array = rows.vectors.T @ residual / np.sqrt(rows.values / self._row_weight() + 1e-3)[:, None]
        return standard

    def _row_weight(self) -> float:
        rows = self.approximation.rows
        return 1.0 if rows is None else float(rows.values.sum()) / len(rows.values) or 1.0


def birth(target: ModeTarget, slices: Array, current: Gaussian, rng: Generator) -> tuple[Array, Gaussian, float]:
    """The proposed slices, their factor's posterior, and the log of q(back) / q(forth)."""
    new_slice = rng.normal(0.0, sqrt(target.core_variance), slices.shape[1:])
    forth = 0.0
    if aim := target.birth_aim(slices, current.mean()):
        new_slice = aim.redirect(new_slice, rng)
        forth = aim.log_density(new_slice)
    grown = np.vstack([slices, new_slice])
    posterior = target.factor_posterior(grown)
    back = target.death_aim(grown, posterior.mean()).log_density(np.eye(len(grown))[-1])
    return grown, posterior, back - forth


def death(target: ModeTarget, slices: Array, current: Gaussian, rng: Generator) -> tuple[Array, Gaussian, float]:
    """The proposed slices, their factor's posterior, and the log of q(back) / q(forth)."""
    aim = target.death_aim(slices, current.mean())
    direction = aim.draw(rng)
    shrunk = without_direction(slices, direction)
    posterior = target.factor_posterior(shrunk)
    reverse_aim = target.birth_aim(shrunk, posterior.mean())
    back = reverse_aim.log_density(direction @ slices) if reverse_aim else 0.0
    return shrunk, posterior, back - aim.log_density(direction)


def move_slice(target: ModeTarget, slices: Array, grow: bool, rank_odds: float, rng: Generator) -> tuple[Array, Array]:
    """Accept or reject one birth or death, then draw the factor. Returns the factor and the slices."""
    current = target.factor_posterior(slices)
    proposed, posterior, log_correction = (birth if grow else death)(target, slices, current, rng)
    log_ratio = posterior.log_evidence(target.factor_variance) - current.log_evidence(target.factor_variance)
    log_ratio += log_correction + (log(rank_odds) if grow else -log(rank_odds))
    if -rng.exponential() >= log_ratio:
        return current.draw(rng), slices
    return posterior.draw(rng), proposed


def without_direction(slices: Array, direction: Array) -> Array:
    """Reflect the unit vector `direction` onto the first slice, and drop that."""
    mirror = direction.copy()
    mirror[0] += np.copysign(1.0, mirror[0])
    remaining: Array = slices[1:] - np.outer(mirror[1:], mirror @ slices / abs(mirror[0]))
    return remaining
