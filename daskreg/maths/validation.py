"""The held-out error of every rank tuple at once, from the moments of each fold.

With U0ᵀ A U0 = I and orthonormal output factors, the core of a smaller rank is a leading block of the
full core G. For a held-out fold taken about the training means, let H = U0ᵀ Sxx U0 and let C be its Sxy
in the same bases. Expanding ‖Y − prediction‖² and giving each term to the last index that it needs,

    E = G ∘ ((2 tril(H, −1) + diag(H)) G − 2 C)
    error at rank r = ‖Y‖² + (the cumulative sum of E along every axis)[r − 1].
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from daskreg.maths.holrr import InputProblem, output_factor
from daskreg.maths.linalg import EPSILON, Spectrum, whitener
from daskreg.maths.moments import Moments, pool, training_moments
from daskreg.maths.tensor import Array, Shape, project

Candidates = Sequence[range | None]
"""For each mode, the consecutive ranks to try; None leaves the mode unconstrained. If the first is None, all are."""

_TILE = 1 << 16


def is_searched(ranks: range | None) -> bool:
    return ranks is not None and len(ranks) > 1


def held_out_fold(
    folds: Mapping[int, Moments], held_out: int, candidates: Candidates, fit_intercept: bool, one_ridge: bool
) -> "HeldOutFold":
    train = training_moments([part for fold, part in folds.items() if fold != held_out], fit_intercept)
    test = pool([folds[held_out]], about=(train.x_mean, train.y_mean))
    first, *outputs = candidates
    return _RidgeErrors(train, test) if first is None else _RankErrors(train, test, outputs, one_ridge)


class HeldOutFold(ABC):
    """One train/test split, rotated into its bases so that each ridge costs as little as it can."""

    shape: Shape

    def __init__(self, test: Moments) -> None:
        self.weight, self.squares = test.weight, float(test.y_squares.sum())

    @abstractmethod
    def add_terms(self, ridge: float, terms: Array) -> None:
        """Add this fold's E to `terms`, which has a row for each input rank up to the largest."""


class _RankErrors(HeldOutFold):
    def __init__(self, train: Moments, test: Moments, outputs: Candidates, one_ridge: bool) -> None:
        super().__init__(test)
        self._problem, self._test_sxx = InputProblem(train, None if one_ridge else Spectrum.of(train.sxx)), test.sxx
        inputs, searched = len(train.sxx), any(map(is_searched, outputs))
        # Sums of float32 products lose nothing more in float32.
        dtype = np.float32 if train.precision > EPSILON and searched else np.float64
        factors = [
            None if ranks is None else output_factor(train, axis, ranks[-1])[1].astype(dtype)
            for axis, ranks in enumerate(outputs)
        ]
        crosses = [part.sxy.astype(dtype, copy=False).reshape(inputs, *part.modes.shape) for part in (train, test)]
        rotated = [project(cross, factors, 1) for cross in crosses]
        self.shape = rotated[0].shape[1:]
        self._train, self._test = (cross.reshape(inputs, -1) for cross in rotated)
        if not searched and prod(self.shape) > inputs:
            # Only the sum over outputs is needed, and the P directions that the training fold spans carry it.
            self._train, self._test = _on_row_space(self._train, self._test)
            self.shape = (inputs,)

    def add_terms(self, ridge: float, terms: Array) -> None:
        _, factor = self._problem.factor(ridge, len(terms))
        overlap = factor.T @ self._test_sxx @ factor
        mixing = (np.tril(overlap) + np.tril(overlap, -1)).astype(self._train.dtype) / 2
        factor = factor.astype(self._train.dtype)
        step = max(256, _TILE // len(terms))
        for start in range(0, terms.shape[1], step):
            columns = slice(start, start + step)
            core = factor.T @ self._train[:, columns]
            change = mixing @ core
            change -= factor.T @ self._test[:, columns]
            core *= change
            terms[:, columns] += 2 * core


def _on_row_space(train: Array, test: Array) -> tuple[Array, Array]:
    """Square A and B with A Aᵀ = train trainᵀ and B Aᵀ = test trainᵀ."""
    scale = np.sqrt(np.vecdot(train, train))[:, None]
    scale[scale == 0] = 1
    values, vectors = np.linalg.eigh(train @ train.T / scale / scale.T)
    roots = np.sqrt(np.maximum(values, len(values) * EPSILON))
    return scale * vectors * roots, (test @ train.T / scale.T) @ (vectors / roots)


class _RidgeErrors(HeldOutFold):
    """With no rank to choose, in the eigenbasis of Sxx the error is a quadratic form in 1 / (eigenvalue + ridge)."""

    shape = (1,)

    def __init__(self, train: Moments, test: Moments) -> None:
        super().__init__(test)
        self._train, self._test, self._spectrum = train, test, Spectrum.of(train.sxx)
        basis = self._spectrum.vectors
        cross = basis.T @ train.sxy
        self._quadratic = (basis.T @ test.sxx @ basis) * (cross @ cross.T)
        self._linear = np.vecdot(cross, basis.T @ test.sxy)

    def add_terms(self, ridge: float, terms: Array) -> None:
        if self._spectrum.resolves(ridge):
            shrinkage = 1 / (self._spectrum.values + ridge)
            terms += shrinkage @ (self._quadratic @ shrinkage - 2 * self._linear)
        else:
            root = whitener(self._train.sxx, ridge, self._train.precision)
            coefficients = root @ (root.T @ self._train.sxy)
            terms += np.vdot(coefficients, self._test.sxx @ coefficients - 2 * self._test.sxy)


def held_out_errors(folds: Sequence[HeldOutFold], candidates: Candidates, ridge: float) -> Array:
    """Squared error summed over `folds`, with an axis for each mode and an entry for each candidate."""
    first, *outputs = candidates
    terms = np.zeros((1 if first is None else first[-1], prod(folds[0].shape)))
    for fold in folds:
        fold.add_terms(ridge, terms)
    if any(map(is_searched, outputs)):
        errors = terms.reshape(-1, *folds[0].shape)
    else:
        errors = terms.sum(1).reshape(-1, *[1] * len(outputs))
    for axis, ranks in enumerate(candidates):
        if not is_searched(ranks):
            errors = errors.sum(axis, keepdims=True)
    errors[(0,) * errors.ndim] += sum(fold.squares for fold in folds)
    for axis, ranks in enumerate(candidates):
        if ranks is not None and is_searched(ranks):
            _accumulate(errors, axis)
            errors = errors[(*[slice(None)] * axis, slice(ranks[0] - 1, None))]
    return errors


def _accumulate(array: Array, axis: int) -> None:
    """A cumulative sum in place. Adding whole slices is several times as fast as `cumsum` across them."""
    slices = np.moveaxis(array, axis, 0)
    if slices[0].size < 512 or (len(slices) > 8 and prod(array.shape[axis + 1 :]) < 16):
        np.cumsum(array, axis, out=array)
        return
    for index in range(1, len(slices)):
        slices[index] += slices[index - 1]
