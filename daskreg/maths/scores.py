"""The distribution of a forecast's standardised error, and the sums from which forecasts are scored."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from daskreg.maths.buffers import scratch
from daskreg.maths.tensor import Array

SUMS = 8

_SCORES = np.linspace(-3, 3, 61)
_LEVELS = ndtr(_SCORES)
_ATOMS, _BINS = 400, 4096
_FEWEST_ERRORS = 30
_STRONGEST_RESPONSE = 0.8


@dataclass(frozen=True)
class ErrorShape:
    """A distribution given by its quantiles at fixed normal scores. Beyond them its tails are normal."""

    quantiles: Array

    @classmethod
    def normal(cls) -> "ErrorShape":
        return cls(_SCORES)

    @classmethod
    def student(cls, freedom: float) -> "ErrorShape":
        return cls(stdtrit(freedom, _LEVELS))

    @classmethod
    def of(cls, errors: Array) -> "ErrorShape":
        """The distribution of a sample, such that a further error falls below a quantile as often as it says.

        The sample's bias need not last, so it counts once with each sign.
        """
        if len(errors) < _FEWEST_ERRORS:
            return cls(_SCORES * np.sqrt(np.pi / 2))  # normal, with a mean size of one
        # The k-th of n values has on average k / (n + 1) of the distribution below it.
        scores = ndtri(np.array([1, len(errors)]) / (len(errors) + 1))
        both = np.sort(np.concatenate([errors, errors - 2 * errors.mean()]))
        places = (_LEVELS * (len(both) + 1) - 1).clip(0, len(both) - 1)
        below = np.minimum(places.astype(int), len(both) - 2)
        quantiles = both[below] + (places - below) * (both[below + 1] - both[below])
        return cls(quantiles + _SCORES - _SCORES.clip(*scores))

    def quantile(self, probability: Array | float) -> Array:
        score = ndtri(probability)
        return np.asarray(np.interp(score, _SCORES, self.quantiles) + score - np.clip(score, *_SCORES[[0, -1]]))

    def crps_table(self) -> Array:
        """E|X − z| − E|X − X′| / 2 − |z|, which is bounded, at equal steps of z / (1 + |z|). See `crps`."""
        atoms = self.quantile((np.arange(_ATOMS) + 0.5) / _ATOMS)
        # Each sorted atom's mean distance from all the others.
        distances = (atoms * (2 * np.arange(1, _ATOMS + 1) - _ATOMS) + atoms.sum() - 2 * atoms.cumsum()) / _ATOMS
        squashed = (np.arange(_BINS) + 0.5) * 2 / _BINS - 1
        inside = np.clip(squashed / (1 - abs(squashed)), atoms[0], atoms[-1])
        return np.asarray(np.interp(inside, atoms, distances - distances.mean() / 2) - abs(inside))


def crps(errors: Array, spread: Array, tables: Array, which: Array) -> Array:
    """The score of observations that lie `errors` above the forecast. `which` picks each one's `crps_table`."""
    size = _absolute(errors)
    places, bins = np.add(size, spread, out=scratch(size.shape, size.dtype)), scratch(size.shape, np.intp)
    with np.errstate(invalid="ignore"):  # where there is no spread, any entry of the table will do
        np.divide(errors, places, out=places)
        places *= _BINS / 2 - 0.01
        places += _BINS / 2
        np.copyto(bins, places, "unsafe")
    if len(tables) > 1:
        bins += which * _BINS
    scores = tables.astype(errors.dtype, copy=False).take(bins, None, places, "clip")
    scores *= spread
    scores += size
    return np.asarray(scores)


def _absolute(values: Array) -> Array:
    return np.asarray(np.abs(values, out=scratch(values.shape, values.dtype)))


def response_to_unrest(sizes: Array, unrest: Array) -> float:
    """The b in E[size] ∝ 1 + b × unrest, from the means in calm and in restless times, which outliers hardly sway."""
    restless = unrest > 0
    count = np.count_nonzero(restless)
    if min(count, len(unrest) - count) < _FEWEST_ERRORS:
        return 0.0
    contrast = restless - count / len(unrest)
    slope = (sizes @ contrast) / (unrest @ contrast)
    usual = sizes.mean() - slope * unrest.mean()
    return float(np.clip(slope / usual, 0, _STRONGEST_RESPONSE)) if usual > 0 else 0.0


def count_true(flags: Array) -> Array:
    """Along the first axis. Narrow sums are several times as fast as NumPy's own."""
    return np.asarray(flags.view(np.uint8).sum(0, np.min_scalar_type(len(flags))), int)


def score_sums(errors: Array, forecast: Array, observed: Array, crps: Array, covered: Array, seen: Array) -> Array:
    """The `SUMS` sums, over the first axis, that `scores` needs. The anomalies are zero where nothing was `seen`."""
    counts = count_true(seen), count_true(covered & seen)
    pairs = [(errors, errors), (forecast, observed), (forecast, forecast), (observed, observed)]
    products = [np.einsum("n...,n...->...", *pair) for pair in pairs]
    return np.array([*counts, _absolute(errors).sum(0), *products, crps.sum(0, where=seen.all() or seen)])


def scores(sums: Array) -> dict[str, Array]:
    """Scores from `score_sums`, which may have been summed further, with weights.

    The anomaly correlation is uncentred, and undefined for a forecast that never leaves the climatology.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        covered, absolute, squared, product, forecast, observed, crps = sums[1:] / sums[0]
        return {
            "rmse": np.sqrt(squared),
            "mae": absolute,
            "acc": product / np.sqrt(forecast * observed),
            "crps": crps,
            "coverage": covered,
        }
