"""Predicting each cell from its own past, given its autocorrelation at a window's distances."""

import numpy as np

from daskreg.maths.buffers import scratch
from daskreg.maths.lagged import Window
from daskreg.maths.tensor import Array

_JITTER = 1e-6


def autocorrelation(changes: Array) -> tuple[Array, Array]:
    """From `squared_changes`, the variance σ² and ρ(d) = 1 − E[(x[t] − x[t − d])²] / 2σ² of each cell."""
    sums, counts = np.nan_to_num(changes)
    variance = sums[0] / np.maximum(counts[0], 1)
    expected = 2 * counts * variance
    correlation = np.maximum(1 - np.divide(sums, expected, out=np.ones_like(sums), where=expected > 0), -1)
    correlation[0] = 1
    return variance, correlation


def pooled_correlation(correlation: Array, weights: Array, variable: Array) -> Array:
    """The weighted mean of the cells' autocorrelations, as (distances, variables)."""
    sums = np.array([np.bincount(variable, row * weights) for row in correlation])
    pooled: Array = np.divide(sums, sums[0], out=np.zeros_like(sums), where=sums[0] > 0)
    pooled[0] = 1
    return pooled


def damped_persistence(window: Window, correlation: Array) -> Array:
    """The (lags, leads, cells) weights that multiply the newest anomaly by its correlation with each lead."""
    weights = window.between(correlation, window.inputs, window.leads)
    weights[1:] = 0
    return weights


def autoregression(window: Window, correlation: Array, samples: Array) -> Array:
    """The (lags, leads, cells) solution of the Yule-Walker equations, a direct forecast of each lead.

    Correlations estimated from different pairs can contradict each other. The solution then claims to explain
    less than the newest lag alone, or more than everything, and gives way to damped persistence. It is shrunk
    by the share of what it explains that so many `samples` would show by chance.
    """
    among = window.between(correlation, window.inputs, window.inputs) + _JITTER * np.eye(len(window.lags))[..., None]
    ahead = window.between(correlation, window.inputs, window.leads)
    weights = np.linalg.solve(among.transpose(2, 0, 1), ahead.transpose(2, 0, 1)).transpose(1, 2, 0)
    explained = (weights * ahead).sum(0)
    sound = (explained <= 1 + 1e-3) & (explained >= ahead[0] ** 2 - 1e-3)
    weights = np.where(sound, weights, damped_persistence(window, correlation))
    explained = explained_share(window, correlation, weights)
    by_chance = len(window.lags) * (1 - explained) / np.maximum(samples, 1)
    return np.asarray(weights * explained / (explained + by_chance))


def explained_share(window: Window, correlation: Array, weights: Array) -> Array:
    """The (leads, cells) share of the variance that least-squares `weights` explain, kept below one."""
    explained = (weights * window.between(correlation, window.inputs, window.leads)).sum(0)
    return np.asarray(explained.clip(0, 1 - _JITTER))


def persist(weights: Array, recent: Array) -> Array:
    """Apply (lags, leads, cells) `weights` to the first cells of (n, lags, cells) anomalies: (n, leads, cells)."""
    weights, out = np.ascontiguousarray(weights, recent.dtype), scratch((len(recent), *weights.shape[1:]), recent.dtype)
    return np.asarray(np.einsum("lhc,nlc->nhc", weights, recent[..., : weights.shape[2]], out=out))


def fill_gaps(window: Window, correlation: Array, recent: Array) -> Array | None:
    """Replace each gap in (n, lags, cells) `recent` by the nearest observed lag times their correlation.

    A cell with no observed lag gets zero, its climatology. Returns the (n, cells) share of the variance of the
    newest lag that remains unknown, or None if nothing was missing.
    """
    if (present := np.isfinite(recent)).all():
        return None
    absent = ~present
    recent[absent] = 0
    among = window.between(correlation, window.inputs, window.inputs)
    unknown = absent[:, 0].astype(recent.dtype)
    samples, cells = np.nonzero(absent.any(1) & ~absent.all(1))
    gaps = absent[samples, :, cells]
    for lag, offset in enumerate(window.inputs):
        sample, cell = samples[gaps[:, lag]], cells[gaps[:, lag]]
        nearest = np.where(gaps[gaps[:, lag]], np.inf, abs(window.inputs - offset)).argmin(1)
        recent[sample, lag, cell] = among[lag, nearest, cell] * recent[sample, nearest, cell]
        if lag == 0:
            unknown[sample, cell] = 1 - among[lag, nearest, cell] ** 2
    return unknown
