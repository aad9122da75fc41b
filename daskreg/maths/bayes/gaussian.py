"""Gaussian posteriors, one for each structure that a precision has here.

Each takes the log-likelihood `shift · x − ½ xᵀ information x` and a prior, and gives a mean, a draw and
the log of the likelihood averaged over the prior.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import log, sqrt

import numpy as np
from numpy.random import Generator

from daskreg.maths.bayes.matrices import add_to_diagonal, cholesky, kronecker_values, solve_lower, times_kronecker
from daskreg.maths.linalg import Spectrum
from daskreg.maths.tensor import Array, Shape


@dataclass(frozen=True)
class CanonicalNormal:
    """A prior over a flattened array: its precision, and that precision times its mean."""

    precision: Array
    shift: Array


@dataclass(slots=True)
class DenseGaussian:
    """Any precision, through its Cholesky factor. One that covers a single row serves all the rows."""

    root: Array
    whitened_mean: Array  # A column for each independent row.
    shape: Shape

    @classmethod
    def update(cls, prior: float | CanonicalNormal, information: Array, shift: Array) -> "DenseGaussian":
        """`prior` may be the variance of independent entries. `information` is overwritten."""
        total = shift.reshape(-1, len(information))
        if isinstance(prior, CanonicalNormal):
            root, total = cholesky(information + prior.precision), total + prior.shift
        else:
            root = cholesky(add_to_diagonal(information, 1 / prior))
        return cls(root, solve_lower(root, total.T), shift.shape)

    def mean(self) -> Array:
        return solve_lower(self.root, self.whitened_mean, transposed=True).T.reshape(self.shape)

    def draw(self, rng: Generator) -> Array:
        whitened = self.whitened_mean + rng.standard_normal(self.whitened_mean.shape[::-1]).T
        return solve_lower(self.root, whitened, transposed=True).T.reshape(self.shape)

    def log_occam(self, prior_variance: float) -> float:
        """The log of the prior's volume over the posterior's."""
        size, repeats = self.whitened_mean.shape
        return float(repeats * (np.log(self.root.diagonal()).sum() + size * log(prior_variance) / 2))

    def log_evidence(self, prior_variance: float) -> float:
        return float(np.vdot(self.whitened_mean, self.whitened_mean)) / 2 - self.log_occam(prior_variance)


@dataclass(slots=True)
class KroneckerGaussian:
    """A Kronecker product plus a multiple of the identity, which is diagonal in the factors' eigenbases."""

    bases: list[Array]
    precisions: Array
    rotated_mean: Array
    prior_variance: float
    shape: Shape

    @classmethod
    def update(
        cls, prior_variance: float, spectra: Sequence[Spectrum], shift: Array, noise_variance: float
    ) -> "KroneckerGaussian":
        """Information is the product of `spectra` over `noise_variance`."""
        bases = [axis.vectors for axis in spectra]
        precisions = kronecker_values(spectra) / noise_variance + 1 / prior_variance
        rotated_mean = times_kronecker(shift.reshape(1, -1), bases) / precisions
        return cls(bases, precisions, rotated_mean, prior_variance, shift.shape)

    def mean(self) -> Array:
        return self._unrotated(self.rotated_mean).reshape(self.shape)

    def draw(self, rng: Generator) -> Array:
        rotated = self.rotated_mean + rng.standard_normal(len(self.precisions)) / np.sqrt(self.precisions)
        value = self._unrotated(rotated)
        if value.size > rotated.size:  # Outside an incomplete basis the data say nothing.
            unseen = sqrt(self.prior_variance) * rng.standard_normal(value.shape)
            value += unseen - self._unrotated(times_kronecker(unseen, self.bases))
        return value.reshape(self.shape)

    def log_occam(self, prior_variance: float) -> float:
        """The log of the prior's volume over the posterior's."""
        return float(np.log(self.precisions * prior_variance).sum()) / 2

    def log_evidence(self, prior_variance: float) -> float:
        fit = float(np.vdot(self.rotated_mean * self.precisions, self.rotated_mean)) / 2
        return fit - self.log_occam(prior_variance)

    def _unrotated(self, row: Array) -> Array:
        return times_kronecker(row, [basis.T for basis in self.bases])


Gaussian = DenseGaussian | KroneckerGaussian
