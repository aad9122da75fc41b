"""R-hat and effective sample sizes (Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021).

Each function takes (quantities, chains, draws) and treats all quantities at once. ArviZ gives the same figures one
quantity at a time, which took a fifth of a small fit, and longer still to import.
"""

import numpy as np
from scipy.special import ndtri

from daskreg.maths.tensor import Array


def r_hat(traces: Array) -> Array:
    """The worse of bulk and tails: NaN for a constant, and infinite for what only differs between chains."""
    halves = _halves(traces)
    folded = np.abs(halves - np.median(halves, (1, 2), keepdims=True))
    return np.asarray(np.fmax(*(_scale_reduction(_normal_scores(values)) for values in (halves, folded))))


def bulk_ess(traces: Array) -> Array:
    return _effective_size(_normal_scores(_halves(traces)))


def tail_ess(traces: Array) -> Array:
    """The lesser of those for the 5% and 95% quantiles."""
    bounds = np.quantile(traces, (0.05, 0.95), (1, 2), keepdims=True)
    return np.asarray(np.minimum(*(_effective_size(_halves(traces <= bound)) for bound in bounds)))


def mean_error(traces: Array) -> Array:
    """The Monte Carlo standard error of the mean."""
    return np.asarray(traces.std((1, 2), ddof=1) / np.sqrt(_effective_size(_halves(traces))))


def _halves(traces: Array) -> Array:
    """Each chain as two, so that a drift shows as a disagreement."""
    half = traces.shape[2] // 2
    return np.concatenate([traces[..., :half], traces[..., -half:]], 1, dtype=float)


def _normal_scores(traces: Array) -> Array:
    """Ranks, with ties given their mean, as quantiles of the normal distribution."""
    flat = traces.reshape(len(traces), -1)
    order, places = flat.argsort(1), np.arange(flat.shape[1])
    starts = np.diff(np.take_along_axis(flat, order, 1), prepend=-np.inf) > 0
    first = np.maximum.accumulate(starts * places, 1)
    last = np.minimum.accumulate(np.where(np.roll(starts, -1, 1), places, places[-1])[:, ::-1], 1)[:, ::-1]
    quantiles, scores = ndtri((np.arange(2 * len(places) - 1) / 2 + 5 / 8) / (len(places) + 1 / 4)), np.empty_like(flat)
    np.put_along_axis(scores, order, quantiles[first + last], 1)
    return scores.reshape(traces.shape)


def _variances(traces: Array) -> tuple[Array, Array]:
    """Within the chains, and the estimate for the posterior that adds the spread between them."""
    within = (traces - traces[..., :1]).var(2, ddof=1).mean(1)
    return within, within * (1 - 1 / traces.shape[2]) + (traces - traces[:, :1, :1]).mean(2).var(1, ddof=1)


def _scale_reduction(traces: Array) -> Array:
    within, total = _variances(traces)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.sqrt(total / within))


def _effective_size(traces: Array) -> Array:
    """Autocorrelations are summed in pairs, while those are positive and made to fall (Geyer, 1992)."""
    count, chains, draws = traces.shape
    within, total = (variance[:, None] for variance in _variances(traces))
    waves = np.fft.rfft(traces - traces.mean(2, keepdims=True), 2 * draws)
    covariances = np.fft.irfft((waves.real**2 + waves.imag**2).mean(1))[:, :draws] / draws
    correlations = 1 - (within - covariances) / np.where(total > 0, total, 1)
    correlations[:, 0] = 1
    pairs = correlations[:, : 2 * max((draws - 1) // 2, 1)].reshape(count, -1, 2).sum(2)
    summed = np.logical_and.accumulate(pairs[:, :-1] > 0, 1)
    time = 2 * (np.minimum.accumulate(pairs[:, :-1], 1) * summed).sum(1) - 1
    rows, end = np.arange(count), summed.sum(1)
    following = correlations[rows, 2 * end]  # The first term left out steadies the sum where chains alternate.
    time += np.where(pairs[rows, end] >= 0, following, np.maximum(following, 0))
    size = chains * draws
    return np.asarray(size / np.where(total[:, 0] > 0, np.maximum(time, 1 / np.log10(size)), 1))
