"""Weights for competing forecast terms, from their errors out of sample.

The weights are non-negative least squares with a normal prior. How far the evidence may move them from the
prior depends on how much it varies from one stretch of time to the next, so a field whose cells all move
together counts for little more than one series.
"""

import numpy as np

from daskreg.maths.tensor import Array

# Prior standard deviations: of the common weights about the baseline's, and of each lead and variable's
# weights about the common ones.
_COMMON_SPREAD, _OWN_SPREAD = 0.5, 0.25


def blend(grams: Array, prior: Array) -> Array:
    """The (terms, leads, variables) weights of the terms.

    `grams` is (stretches, terms + 1, terms + 1, leads, variables): the products of the terms and, last, of what
    was observed, summed over the cells of each variable and the origins of each stretch of time.
    """
    grams = grams.transpose(0, 3, 4, 1, 2)
    size = grams[..., -1, -1].sum((0, 1))
    grams = grams / np.where(size > 0, size, np.inf)[:, None, None]
    common = _posterior_mode(grams.sum((1, 2)), prior, _COMMON_SPREAD)
    return _posterior_mode(grams, common, _OWN_SPREAD).transpose(2, 0, 1)


def shrunk_weight(none: Array, half: Array, whole: Array) -> float:
    """The weight, from 0 to 1, of one term, given each stretch's squared error at 0, ½ and 1 of it.

    It is the best weight w, at most one, times w² / (w² + its variance): the share that stands out from the noise.
    """
    squares = np.maximum(2 * (whole - 2 * half + none), 0)
    cross = (squares + none - whole) / 2
    if min(squares.sum(), cross.sum()) <= 0:
        return 0.0
    best = cross.sum() / squares.sum()
    variance = _scatter(cross - best * squares) / squares.sum() ** 2
    return float(min(best, 1) * best**2 / (best**2 + variance))


def _scatter(residuals: Array) -> Array:
    """The variance of the sum of the (stretches, ...) `residuals`, which were taken about a fit."""
    return np.asarray((residuals**2).sum(0) * len(residuals) / max(len(residuals) - 1, 0.5))


def _posterior_mode(grams: Array, prior: Array, spread: float) -> Array:
    """The (..., terms) weights from (stretches, ..., terms + 1, terms + 1) `grams`."""
    terms, cross = grams[..., :-1, :-1], grams[..., :-1, -1]
    total = terms.sum(0)
    size = np.trace(total, axis1=-2, axis2=-1)[..., None]
    size = np.where(size > 0, size, 1)  # without evidence, any precision leaves the prior as it is
    weights = prior
    for _ in range(2):  # the noise is first measured about the prior, then about the fit
        noise = _scatter(cross - np.vecdot(terms, weights[..., None, :])).sum(-1, keepdims=True) / size
        precision = noise / spread**2 + 1e-9 * size
        weights = nonnegative_minimum(
            total + precision[..., None] * np.eye(len(prior)), cross.sum(0) + precision * prior
        )
    return weights


def nonnegative_minimum(matrix: Array, vector: Array) -> Array:
    """The w ≥ 0 that minimises wᵀ A w − 2 bᵀw, for stacks of small positive definite A. Every support is tried."""
    count = vector.shape[-1]
    free = (np.arange(1 << count)[:, None] >> np.arange(count) & 1).astype(bool)
    matrices = np.where(free[:, :, None] & free[:, None], matrix[..., None, :, :], np.eye(count))
    solutions = np.linalg.solve(matrices, (vector[..., None, :] * free)[..., None])[..., 0]
    gains = np.where((solutions >= 0).all(-1), np.vecdot(solutions, vector[..., None, :]), -np.inf)
    # Of equal gains the last is taken, whose support is the largest.
    best = len(free) - 1 - gains[..., ::-1].argmax(-1)
    return np.take_along_axis(solutions, best[..., None, None], -2)[..., 0, :]
