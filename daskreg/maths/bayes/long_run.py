"""Weighing real noise, which is neither independent between samples nor exactly separable.

What the data say about the coefficient is Xᵀ E, whose variance is set by the noise's long-run covariance, not
by that of one sample. The two differ most where lagged outputs overlap. Sums of Xᵀ E over long blocks of
samples, the `scores`, are nearly independent and so measure it, as in a cluster-robust sandwich. They correct
the shape of Σ_E, and whatever dependence is left lowers the weight of the likelihood (Ribatet, Cooley and
Davison, 2012). Each correction fades to nothing where sampling error can explain it.
"""

from collections.abc import Collection, Sequence
from math import prod, sqrt

import numpy as np
from scipy.linalg import block_diag

from daskreg.maths.bayes.draws import spread
from daskreg.maths.bayes.noise import ModeCovariance, Noise, whiten
from daskreg.maths.grams import mode_gram
from daskreg.maths.linalg import leading_eigenpairs
from daskreg.maths.moments import Moments
from daskreg.maths.tensor import Array

# Dependence between samples matters for the slow, leading components of X; the others would only dilute it.
_COMPONENTS, _SAMPLES_PER_COMPONENT = 40, 4
# Errors can cancel over time for the leading inputs, but not for all, so no variance is lowered further than this.
_LEAST_RATIO = 0.25
# Samples sorted by their output look correlated without limit.
_LEAST_WORTH = 0.05
_COMPARED_CORRELATIONS = 1 << 20


def block_contrasts(blocks: Sequence[Moments], total: Moments) -> tuple[Array, Array, float] | None:
    """Rows x and y whose residuals y − x B are the scores of X's leading components, and their freedom.

    The components are first regressed out, which cancels whatever signal B misses along them. With independent
    samples, the residuals' products then estimate the noise covariance times the freedom.
    """
    count = min(_COMPONENTS, len(total.sxx), total.count // _SAMPLES_PER_COMPONENT)
    if len(blocks) < 2 or not count or not total.sxx.any():
        return None
    values, vectors = leading_eigenpairs(total.sxx, count)
    clear = values > 100 * total.precision * values[0]
    components = (vectors[:, clear] / np.sqrt(values[clear])).T
    sums = np.array([_sums_along(components, block, total) for block in blocks])
    grams = sums[..., : len(total.sxx)] @ components.T
    stacked = np.concatenate(grams)
    fitted = stacked @ np.linalg.pinv(grams.sum(0), 1e-8, hermitian=True)
    covariance = block_diag(*grams) - fitted @ stacked.T
    if (trace := covariance.trace()) < 0.1:  # Each component lies within one block.
        return None
    freedom = float(trace**2 / np.vdot(covariance, covariance))
    rows = sums.reshape(len(fitted), -1)
    rows -= fitted @ sums.sum(0)
    rows *= sqrt(freedom / trace * total.count / total.weight)
    return rows[:, : len(total.sxx)], rows[:, len(total.sxx) :], freedom


def _sums_along(components: Array, block: Moments, total: Moments) -> Array:
    """The products of the `components` with X and with Y in a `block`, about the means of the `total`."""
    offsets = np.concatenate([block.x_mean - total.x_mean, block.y_mean - total.y_mean])
    sums = np.hstack([components @ block.sxx, components @ block.sxy])
    sums += np.outer(block.weight * components @ offsets[: len(total.sxx)], offsets)
    return sums


def long_run_noise(noise: Noise, scores: Array, freedom: float, correlated: Collection[int]) -> Noise:
    """`noise`, which is that of one sample, corrected along each of the `correlated` modes."""
    by_cell, count = np.moveaxis(scores, 0, -1).copy(), freedom * np.count_nonzero(scores.any(0))
    return tuple(
        _loosened(_moved(mode, mode_gram(by_cell, axis), count), by_cell, axis, freedom) if axis in correlated else mode
        for axis, mode in enumerate(noise)
    )


def sample_worth(noise: Noise, used: Noise, scores: Array, freedom: float, noise_variance: float) -> float:
    """What share of an independent value each one counts for, once `noise` is whitened as if it were `used`."""
    count = freedom * np.count_nonzero(scores.any(0))
    whitened = whiten(scores, used)
    inflation = float(np.vdot(whitened, whitened)) / (count * noise_variance)
    across_samples = min(1.0, (1 + 2 * sqrt(2 / count)) / (inflation or 1.0))
    within_samples = prod(_independent_share(*pair) for pair in zip(noise, used, strict=True))
    return max(_LEAST_WORTH, across_samples * within_samples)


def independent_cells(scores: Array, used: Noise, freedom: float) -> float:
    """Satterthwaite's count of the independent values in a whitened sample, which need not be separable."""
    rows = whiten(scores, used).reshape(len(scores), -1)
    gram, cells = rows @ rows.T, np.count_nonzero(scores.any(0))
    return 1 / max(float(np.vdot(gram, gram) / gram.trace() ** 2) - 1 / freedom, 1 / cells)


def _independent_share(actual: ModeCovariance, used: ModeCovariance) -> float:
    """Satterthwaite's degrees of freedom of the whitened mode, over its size."""
    if actual is used:
        return 1.0
    left = used.whiten(used.whiten(actual.matrix(), 0), 1)
    return float(left.trace() ** 2 / (len(left) * np.vdot(left, left)))


def _moved(covariance: ModeCovariance, gram: Array, count: float) -> ModeCovariance:
    """Towards the `gram` of `count` scores, as far as they differ by more than chance (Ledoit and Wolf, 2004)."""
    size = np.count_nonzero(varies := gram.diagonal() > 0)
    if size < 2:
        return covariance
    relative = covariance.whiten(covariance.whiten(gram, 0), 1)
    departure = relative * (size / relative.trace()) - np.diag(varies)
    distance, error = np.vdot(departure, departure), size**2 * (size + 1) / count
    if distance <= error:
        return covariance
    ratios, axes = np.linalg.eigh(np.eye(len(gram)) + (1 - error / distance) * departure)
    root = covariance.colour(axes * np.sqrt(np.maximum(ratios, _LEAST_RATIO)), 0)
    moved = root @ root.T
    return ModeCovariance.of(moved / moved.diagonal()[varies].mean())


def _loosened(covariance: ModeCovariance, scores: Array, axis: int, freedom: float) -> ModeCovariance:
    """Keep the share of the correlations that all fibres of the mode have in common. `scores` has its rows last.

    Whitening by correlations that hold only on average magnifies the places where they do not.
    """
    if covariance.root is None:
        return covariance
    size = len(covariance.scales)
    fibres = np.moveaxis(scores, axis, -2).reshape(-1, size, scores.shape[-1])
    if len(fibres) > (most := max(2, _COMPARED_CORRELATIONS // size**2)):
        fibres = fibres[spread(len(fibres), most)]
    products = fibres @ fibres.mT
    norms = np.sqrt(products.diagonal(axis1=1, axis2=2))
    scales = norms[:, :, None] * norms[:, None, :] * (1 - np.eye(size))
    each = np.divide(products, scales, out=np.zeros_like(products), where=(pairs := scales > 0))
    common = pairs * each.sum(0) / np.maximum(pairs.sum(0), 1)
    varying = ((each - common) ** 2).sum() - ((1 - each[pairs] ** 2) ** 2).sum() / freedom
    if varying <= 0:
        return covariance
    kept, matrix = 1 - varying / (varying + np.vdot(common, common)), covariance.matrix()
    return ModeCovariance.of(kept * matrix + (1 - kept) * np.diag(matrix.diagonal()))
