"""Metropolis-Hastings over one dimension of the core, with the whole core integrated out.

Where slices are longer than the factor's columns, no guess at a new slice would be accepted, but one at a new
column is. With the core integrated out, the likelihood depends on a factor F only through F Fᵀ, whose
eigenvalues, the `strengths`, have a Wishart prior. A death removes the weakest eigenpair. A birth adds a yet
weaker one, drawn from an approximation to its conditional distribution.
"""

from dataclasses import dataclass
from math import exp, inf, lgamma, log, pi, sqrt

import numpy as np
from numpy.random import Generator

from daskreg.maths.bayes.angular import AngularGaussian
from daskreg.maths.bayes.gaussian import Gaussian
from daskreg.maths.bayes.matrices import complement, eigenpairs, kronecker_values, spectrum, times_kronecker
from daskreg.maths.bayes.slice_moves import ModeTarget
from daskreg.maths.linalg import EPSILON
from daskreg.maths.tensor import Array

# A proposed log strength is uniform within one of this many cells.
_CELLS = 96
# Entries of a slice whose information is alike, to this fraction of its logarithm, are pooled.
_BIN = 0.2
_AIMING_ROUNDS = 2


def log_prior_gain(strengths: Array, size: int, new: Array) -> Array:
    """The Wishart density of `strengths` and the logarithm of a `new`, weaker one, over that of `strengths`."""
    rank = len(strengths)
    constant = (log(pi) - size * log(2) - np.log(strengths).sum()) / 2
    constant -= lgamma((rank + 1) / 2) + lgamma((size - rank) / 2)
    gain: Array = np.log(strengths[:, None] - new).sum(0) + ((size - rank) * np.log(new) - new) / 2 + constant
    return gain


@dataclass(frozen=True)
class ColumnAim:
    """The evidence for a new column, as if the entries of its slice were independent.

    Along a unit direction q, entry k has the score q · `scores[:, k]`. It falls in a bin b, where its
    information is `levels[b]` (qᵀ `rows` q − `refitted[b]` · (q `overlaps`)²).
    """

    complement: Array
    scores: Array
    bins: Array
    counts: Array
    levels: Array
    rows: Array
    overlaps: Array
    refitted: Array
    edges: Array
    candidates: Array
    log_priors: Array

    @classmethod
    def of(cls, target: ModeTarget, factor: Array, strengths: Array, slices: Array) -> "ColumnAim":
        """`slices` are the posterior mean under `factor`."""
        design, free, ratio = target.approximation, complement(factor), target.core_variance / target.noise_variance
        spectra = [gram.spectrum() for gram in design.columns]
        scores = free.T.dot(target.design.residual(factor, slices))
        scores = times_kronecker(scores, [axis.vectors for axis in spectra])
        scores *= sqrt(target.factor_variance * ratio / target.noise_variance)

        values = kronecker_values(spectra) * ratio
        logs = np.log(np.maximum(values, 1e-6 * values.max() or 1.0))
        bins = ((logs - logs.min()) / _BIN).astype(int)
        counts = np.bincount(bins)
        levels = np.bincount(bins, values) / np.maximum(counts, 1)
        weighed = design.weigh_rows(factor)
        held, axes = spectrum(factor.T.dot(weighed))
        refitted = levels[:, None] / (1 + levels[:, None] * held)
        rows, overlaps = free.T.dot(design.weigh_rows(free)), free.T.dot(weighed).dot(axes)

        # Far enough below the strength that the data can just detect, the prior has little mass left.
        detected = target.factor_variance * sqrt(values.dot(values)) * rows.trace() / len(rows)
        edges = np.linspace(-log(max(detected, 1 / strengths[0])) - 7, log(strengths[0]), _CELLS + 1)
        candidates = np.exp((edges[1:] + edges[:-1]) / 2)
        log_priors = log_prior_gain(strengths, len(factor), candidates)
        levels *= target.factor_variance
        return cls(free, scores, bins, counts, levels, rows, overlaps, refitted, edges, candidates, log_priors)

    def along(self, directions: Array) -> tuple[Array, Array]:
        """Each bin's information and sum of squared scores, averaged over the columns of `directions`."""
        along = np.vdot(directions, self.rows.dot(directions))
        information = along - self.refitted.dot((self.overlaps.T.dot(directions) ** 2).sum(1))
        squares = np.bincount(self.bins, (directions.T.dot(self.scores) ** 2).sum(0))
        return self.levels * np.maximum(information, 0) / directions.shape[1], squares / directions.shape[1]

    def log_chances(self, information: Array, squares: Array) -> Array:
        """Of each cell, up to a constant."""
        growth = 1 + self.candidates[:, None] * information
        chances: Array = self.candidates * (1 / growth).dot(squares) - np.log(growth).dot(self.counts)
        return chances / 2 + self.log_priors

    def directions(self) -> AngularGaussian:
        """The evidence is expanded to second order, about the best direction and strength found so far."""
        guess = np.eye(len(self.rows))
        for _ in range(_AIMING_ROUNDS):
            information, squares = self.along(guess)
            strength = self.candidates[self.log_chances(information, squares).argmax()]
            weights = strength / (1 + strength * information)
            prices = self.levels * weights * (self.counts + weights * squares)
            costs = prices.sum() * self.rows - (self.overlaps * prices.dot(self.refitted)).dot(self.overlaps.T)
            values, axes = eigenpairs(costs - (self.scores * weights[self.bins]).dot(self.scores.T))
            guess = axes[:, :1]
        return AngularGaussian.like_bingham(axes, values)

    def cell_chances(self, direction: Array) -> Array:
        logs = self.log_chances(*self.along(direction[:, None]))
        chances = np.exp(logs - logs.max())
        # The even share covers strengths that the approximation underrates.
        mixed: Array = 0.9 * chances / chances.sum() + 0.1 / _CELLS
        return mixed

    def draw(self, rng: Generator) -> tuple[Array, float, float]:
        """A unit column, its strength, and the log of their density."""
        directions = self.directions()
        direction = directions.draw(rng)
        chances, width = self.cell_chances(direction), self.edges[1] - self.edges[0]
        cell = chances.cumsum()[:-1].searchsorted(rng.random())
        log_density = directions.log_density(direction) + log(chances[cell] / width)
        return self.complement.dot(direction), exp(self.edges[cell] + width * rng.random()), log_density

    def log_density(self, column: Array, strength: float) -> float:
        """Of a unit column, relative to the uniform, and of the logarithm of its strength."""
        cell, direction = self.edges.searchsorted(log(strength)) - 1, column.dot(self.complement)
        if not 0 <= cell < _CELLS:
            return -inf
        chance = self.cell_chances(direction)[cell] / (self.edges[1] - self.edges[0])
        return self.directions().log_density(direction) + log(chance)


def move_column(target: ModeTarget, factor: Array, slices: Array, grow: bool, odds: float, rng: Generator) -> Array:
    """Accept or reject one birth or death. Returns the slices, from which the factor is to be drawn anew."""
    size, variance = len(factor), target.factor_variance
    strengths, axes = eigenpairs(factor.T.dot(factor) / variance)
    if strengths[0] <= 100 * EPSILON * strengths[-1]:
        return slices
    columns = factor.dot(axes)
    fewer, strengths, weakest = (columns, strengths, 0.0) if grow else (columns[:, 1:], strengths[1:], strengths[0])
    smaller = _slices_posterior(target, fewer)
    aim = ColumnAim.of(target, fewer, strengths, smaller.mean())
    if grow:
        column, weakest, log_density = aim.draw(rng)
        columns = np.column_stack([column * sqrt(weakest * variance), fewer])
    else:
        log_density = aim.log_density(columns[:, 0] / sqrt(weakest * variance), weakest)
    larger = _slices_posterior(target, columns)
    log_ratio = larger.log_evidence(target.core_variance) - smaller.log_evidence(target.core_variance)
    log_ratio += log_prior_gain(strengths, size, np.array([weakest]))[0] + log(odds) - log_density
    if -rng.exponential() >= (log_ratio if grow else -log_ratio):
        return slices
    return (larger if grow else smaller).draw(rng)


def _slices_posterior(target: ModeTarget, factor: Array) -> Gaussian:
    return target.design.given(factor).posterior(target.core_variance, target.noise_variance)
