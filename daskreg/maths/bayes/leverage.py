"""A shortcut to the variance that the coefficient's uncertainty adds to a prediction.

Taken over the draws, it costs one prediction for each. But it is usually close to a product: how unusual the
input is, times a level for each cell. And with many samples it is a small part of the whole. So the product
is tried on typical inputs when the model is fitted, and kept only if it changes no interval noticeably.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander
from numpy.random import Generator

from daskreg.maths.bayes.draws import Draws, spread
from daskreg.maths.tensor import Array

_DRAWS, _DIRECTIONS = 32, 16
_MOST_FEATURES = 4096
# A cell whose level, over its noise, is below this share of the highest is given that share.
_LEAST_RATIO = 1e-4
# The root mean square, and the largest, relative change in the widths of the trial intervals.
_TYPICAL_ERROR, _WORST_ERROR = 0.004, 0.03


@dataclass(frozen=True)
class Leverage:
    """The variance in cell q at input x is ‖x `root`‖² `levels`[q]."""

    root: Array
    levels: Array

    def of(self, features: Array) -> Array:
        scores = features @ self.root
        return np.asarray(np.vecdot(scores, scores))


@dataclass(frozen=True)
class StdSeries:
    """sqrt(rest[q] + leverage · levels[q]) as a matrix product, since a root for each value costs more than writing it.

    Over sqrt(rest) it is sqrt(1 + leverage · ratio), which is interpolated in the logarithm of the ratio. That is
    right to about one part in a thousand, whatever the leverage.
    """

    ratios: Array
    weights: Array  # (ratios, Q)

    @classmethod
    def of(cls, levels: Array, rest: Array) -> "StdSeries":
        ratios = np.divide(levels, rest, out=np.zeros_like(rest), where=rest > 0)
        logs = np.log(np.maximum(ratios, _LEAST_RATIO * ratios.max() or 1.0))
        lowest, highest = logs[rest > 0].min(), logs.max()
        middle, reach = (highest + lowest) / 2, max((highest - lowest) / 2, 0.01)
        nodes, places = chebpts1(3 + int(1.7 * reach)), np.clip((logs - middle) / reach, -1, 1)
        weights = np.linalg.solve(*(chebvander(points, len(nodes) - 1).T for points in (nodes, places)))
        return cls(np.exp(middle + reach * nodes), weights * np.sqrt(rest))

    def terms(self, leverages: Array) -> Array:
        return np.asarray(np.sqrt(1 + leverages[:, None] * self.ratios))


def fit_leverage(
    draws: Draws, inputs: int, trials: Array, variances: Array, noise_variances: Array, rng: Generator
) -> Leverage | None:
    """From the exact (n, Q) `variances` at some `trials` of the input. None if the shortcut does not hold."""
    if trials.shape[1] > _MOST_FEATURES:
        return None
    turned = draws[spread(len(draws), _DRAWS)].transposed(inputs)
    outputs = len(draws.factors) - inputs
    gradients = turned.apply(rng.standard_normal((_DIRECTIONS, np.prod(turned.shape[:outputs]))), outputs)
    triangle = np.linalg.qr((gradients - gradients.mean(0)).reshape(-1, trials.shape[1]), mode="r")
    unscaled = Leverage(np.transpose(triangle).copy(), variances.mean(0))
    leverages = unscaled.of(trials)
    noisy = noise_variances > 0
    if not leverages.any() or not noisy.any():
        return None
    shortcut = Leverage(unscaled.root, unscaled.levels / leverages.mean())
    errors = (np.outer(leverages, shortcut.levels) - variances)[:, noisy] / (
        2 * (variances + noise_variances)[:, noisy]
    )
    holds = np.sqrt(np.mean(errors**2)) <= _TYPICAL_ERROR and np.abs(errors).max() <= _WORST_ERROR
    return shortcut if holds else None
