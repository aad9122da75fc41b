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
from daskreg.maths.bayes.conditionals import CoreDesign, slices_design
from daskreg.maths.bayes.matrices import complement, eigenpairs, kronecker_values, spectrum, times_kronecker
from daskreg.maths.bayes.slice_moves import ModeTarget
from daskreg.maths.linalg import EPSILON
from daskreg.maths.tensor import Array, mode_product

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

    An entry is a pair (o, j): o for the other inputs, if they are coupled to this mode, and j for the rest. Along
    a unit direction q its score is q · `scores[o, :, j]`. Its information, once the present slices are refitted,
    is `levels[j]` (qᵀ `rows[o]` q − (q `overlaps[o]`)² · `refitted[:, j]`).
    """

    complement: Array
    scores: Array
    levels: Array
    rows: Array
    overlaps: Array
    refitted: Array
    edges: Array
    candidates: Array
    log_priors: Array

    @classmethod
    def of(cls, target: ModeTarget, factor: Array, strengths: Array, given: CoreDesign, slices: Array) -> "ColumnAim":
        """`given` is the design of the slices under `factor`, and `slices` are their posterior mean."""
        design, free, ratio = target.design, complement(factor), target.core_variance / target.noise_variance
        latent, *spectra = (gram.spectrum() for gram in given.grams)
        own = design.between(free, free)
        others = spectrum(own.trace(axis1=0, axis2=2)).vectors
        rows = np.einsum("aobp,po->oab", mode_product(own, others.T, 1), others)
        overlaps = mode_product(design.between(free, factor), others.T, 1).reshape(len(own), len(others), -1)
        overlaps = overlaps.swapaxes(0, 1) @ latent.vectors

        scores = free.T.dot(design.residual(factor, slices))
        scores = times_kronecker(scores, [others, *(axis.vectors for axis in spectra)])
        scores = scores.reshape(len(own), len(others), -1).swapaxes(0, 1).copy()
        scores *= sqrt(target.factor_variance * ratio / target.noise_variance)
        values = kronecker_values(spectra) * ratio
        levels, refitted = values * target.factor_variance, values / (1 + latent.values[:, None] * values)

        # Far enough below the strength that the data can just detect, the prior has little mass left.
        detected = sqrt(levels.dot(levels) * np.vdot(rows, rows) / len(own))
        edges = np.linspace(-log(max(detected, 1 / strengths[0])) - 7, log(strengths[0]), _CELLS + 1)
        candidates = np.exp((edges[1:] + edges[:-1]) / 2)
        log_priors = log_prior_gain(strengths, len(factor), candidates)
        return cls(free, scores, levels, rows, overlaps, refitted, edges, candidates, log_priors)

    def along(self, directions: Array) -> tuple[Array, Array]:
        """Each entry's information and squared score, averaged over the orthonormal rows of `directions`."""
        own = ((directions @ self.rows) * directions).sum((1, 2))
        information = own[:, None] - ((directions @ self.overlaps) ** 2).sum(1).dot(self.refitted)
        squares = ((directions @ self.scores) ** 2).sum(1)
        return np.maximum(information, 0) * (self.levels / len(directions)), squares / len(directions)

    def log_chances(self, information: Array, squares: Array) -> Array:
        """Of each cell, up to a constant."""
        information = information.ravel()
        logs = np.log(np.maximum(information, 1e-6 * information.max() or 1.0))
        bins = ((logs - logs.min()) / _BIN).astype(int)
        counts = np.bincount(bins)
        growth = 1 + self.candidates[:, None] * (np.bincount(bins, information) / np.maximum(counts, 1))
        gains = self.candidates * (1 / growth).dot(np.bincount(bins, squares.ravel())) - np.log(growth).dot(counts)
        return np.asarray(gains / 2 + self.log_priors)

    def directions(self) -> AngularGaussian:
        """The evidence is expanded to second order, about the best direction and strength found so far."""
        guess = np.eye(self.rows.shape[1])
        if len(guess) == 1:
            return AngularGaussian(guess, np.ones(1))
        for _ in range(_AIMING_ROUNDS):
            information, squares = self.along(guess)
            strength = self.candidates[self.log_chances(information, squares).argmax()]
            weights = strength / (1 + strength * information)
            prices = self.levels * weights * (1 + weights * squares)
            costs = prices.sum(1)[:, None, None] * self.rows - (self.scores * weights[:, None]) @ self.scores.mT
            costs -= (self.overlaps * prices.dot(self.refitted.T)[:, None]) @ self.overlaps.mT
            values, axes = eigenpairs(costs.sum(0))
            guess = axes.T[:1]
        return AngularGaussian.like_bingham(axes, values)

    def cell_chances(self, direction: Array) -> Array:
        logs = self.log_chances(*self.along(direction[None]))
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
    # The prior gives no density to a zero or a tie, which only a chain's start or rounding can produce.
    if np.diff(strengths[:2], prepend=0).min() <= 100 * EPSILON * strengths[-1]:
        return slices
    columns = factor.dot(axes)
    fewer, strengths, weakest = (columns, strengths, 0.0) if grow else (columns[:, 1:], strengths[1:], strengths[0])
    given = slices_design(target.design, fewer)
    smaller = given.posterior(target.core_variance, target.noise_variance)
    aim = ColumnAim.of(target, fewer, strengths, given, smaller.mean())
    if grow:
        column, weakest, log_density = aim.draw(rng)
        columns = np.column_stack([column * sqrt(weakest * variance), fewer])
    else:
        log_density = aim.log_density(columns[:, 0] / sqrt(weakest * variance), weakest)
    larger = slices_design(target.design, columns).posterior(target.core_variance, target.noise_variance)
    log_ratio = larger.log_evidence(target.core_variance) - smaller.log_evidence(target.core_variance)
    log_ratio += log_prior_gain(strengths, size, np.array([weakest]))[0] + log(odds) - log_density
    if -rng.exponential() >= (log_ratio if grow else -log_ratio):
        return slices
    return (larger if grow else smaller).draw(rng)
