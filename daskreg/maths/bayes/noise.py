"""The noise covariance Σ_E = Σ_1 ⊗ ... ⊗ Σ_M, one matrix for each mode of Y.

Real residuals are correlated, and a model that takes them as independent counts the same evidence many
times over. Multiplying each mode of Y by Σ_m^(-1/2) gives a problem with independent noise and the same
Tucker form, so nothing else needs to know about Σ_E.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from daskreg.maths.bayes.matrices import eigenpairs
from daskreg.maths.tensor import Array, Shape, mode_product, mode_products

# Keeps whitening from magnifying directions in which the residuals happen to be nearly collinear.
_LEAST_SHRINKAGE = 0.01


@dataclass(frozen=True)
class ModeCovariance:
    """diag(scales) R² diag(scales), where R is the symmetric `root` of the correlation (None: identity)."""

    scales: Array
    root: Array | None = None

    @classmethod
    def of(cls, covariance: Array) -> "ModeCovariance":
        """From a positive definite matrix, or from a vector of variances."""
        if covariance.ndim == 1:
            return cls(np.sqrt(covariance))
        scales = np.sqrt(covariance.diagonal())
        values, vectors = eigenpairs(covariance / np.outer(scales, scales))
        return cls(scales, (vectors * np.sqrt(values)) @ vectors.T)

    def whiten(self, tensor: Array, axis: int) -> Array:
        if self.whitener is None:
            return np.asarray(tensor / _along(self.scales, axis, tensor.ndim))
        return mode_product(tensor, self.whitener, axis)

    @cached_property
    def whitener(self) -> Array | None:
        """The matrix that whitens, where there are correlations."""
        return None if self.root is None else np.linalg.inv(self.root) / self.scales

    def colour(self, tensor: Array, axis: int) -> Array:
        """The inverse of `whiten`."""
        correlated = tensor if self.root is None else mode_product(tensor, self.root, axis)
        return np.asarray(correlated * _along(self.scales, axis, tensor.ndim))

    def precision(self) -> Array:
        return np.diag(self.scales**-2) if self.whitener is None else self.whitener.T @ self.whitener

    def matrix(self) -> Array:
        correlation = np.eye(len(self.scales)) if self.root is None else self.root @ self.root
        matrix: Array = correlation * np.outer(self.scales, self.scales)
        return matrix


Noise = tuple[ModeCovariance, ...]


def independent_noise(shape: Shape) -> Noise:
    return tuple(ModeCovariance(np.ones(size)) for size in shape)


def whiten(tensor: Array, noise: Noise, gain: float = 1.0) -> Array:
    """Along the last axes of `tensor`, times `gain`."""
    scales = [1 / mode.scales if mode.root is None else np.ones(len(mode.scales)) for mode in noise]
    scaled = tensor * (reduce(np.multiply.outer, scales) * gain)
    return np.ascontiguousarray(mode_products(scaled, [mode.whitener for mode in noise], tensor.ndim - len(noise)))


def cell_variances(noise: Noise) -> Array:
    """The diagonal of Σ_E, shaped like a sample of Y."""
    variances: Array = reduce(np.multiply.outer, [covariance.scales**2 for covariance in noise])
    return variances


def estimate_noise(grams: Sequence[Array], observations: float) -> Noise:
    """From the residuals' mode Grams, or only their diagonals. Each Σ_m has a mean variance near one."""
    return tuple(ModeCovariance.of(_regularised(gram, observations / len(gram))) for gram in grams)


def _regularised(gram: Array, count: float) -> Array:
    """Shrink correlations by the share of them that is sampling error (Schäfer and Strimmer, 2005)."""
    squares = gram if gram.ndim == 1 else gram.diagonal()
    varies = squares > 0
    if not varies.any():
        return np.ones(len(gram))
    typical = squares[varies].mean()
    variances = np.where(varies, squares / typical, 1.0)
    if gram.ndim == 1:
        return variances
    scales = np.outer(np.sqrt(variances), np.sqrt(variances))
    pairs = np.outer(varies, varies) & ~np.eye(len(gram), dtype=bool)
    correlation = np.where(pairs, gram / typical / scales, 0.0)
    error, total = ((1 - correlation[pairs] ** 2) ** 2).sum() / count, (correlation**2).sum()
    if error >= total:
        return variances
    # Rounding can leave the Gram of a nearly perfect fit indefinite, so the floor follows the spectrum.
    kept = min(1 - error / total, (1 - _LEAST_SHRINKAGE) / max(1.0, -np.linalg.eigvalsh(correlation)[0]))
    regularised: Array = (kept * correlation + np.eye(len(gram))) * scales
    return regularised


def _along(vector: Array, axis: int, ndim: int) -> Array:
    return vector.reshape(-1, *[1] * (ndim - axis - 1))
