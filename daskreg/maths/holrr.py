"""Higher-order low-rank regression (Rabusseau and Kadri, 2016), from moments.

With A = Sxx + ridge I, the input factor U0 holds the leading solutions of (Sxy Sxyᵀ) u = λ A u, scaled
so that U0ᵀ A U0 = I. Each output factor Ui holds the leading eigenvectors of Y's Gram along mode i. The
paper's core, Y ×₁ (U0ᵀ A U0)⁻¹ U0ᵀ Xᵀ ×ᵢ Uiᵀ, is then Sxy multiplied by the transposed factors.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from daskreg.maths.linalg import Spectrum, gram_eigenpairs, leading_eigenpairs, whitener
from daskreg.maths.moments import Moments
from daskreg.maths.tensor import Array, Tucker, project


@dataclass(frozen=True)
class Solution:
    """The coefficients, and the share of Y's sum of squares along each column of each factor."""

    tucker: Tucker
    explained: tuple[Array | None, ...]


class InputProblem:
    """The generalised eigenproblem for U0. The `spectrum` of Sxx does the work that many ridges share."""

    def __init__(self, moments: Moments, spectrum: Spectrum | None = None) -> None:
        self._sxx, self._precision, self._spectrum = moments.sxx, moments.precision, spectrum
        inputs, self._outputs = moments.sxy.shape
        # The eigenproblem is solved on the smaller side of Sxy.
        self._by_inputs = inputs <= self._outputs
        self._cross = moments.sxy @ moments.sxy.T if self._by_inputs else moments.sxy
        if spectrum is not None:
            # Sxy lies in the span of the samples, so with fewer of them than inputs the rest can be left out.
            self._values, self._basis = spectrum.values[-moments.count :], spectrum.vectors[:, -moments.count :]
            self._rotated = self._in_basis(self._basis)

    def _in_basis(self, basis: Array) -> Array:
        return np.asarray(basis.T @ self._cross @ basis if self._by_inputs else basis.T @ self._cross)

    def factor(self, ridge: float, rank: int) -> tuple[Array, Array]:
        """The eigenvalues and U0. Columns beyond the rank of the problem are zero."""
        if self._spectrum is not None and self._spectrum.resolves(ridge):
            basis, scale = self._basis, 1 / np.sqrt(self._values + ridge)[:, None]
            whitened = self._rotated * (scale * scale.T if self._by_inputs else scale)
        else:
            basis, scale = whitener(self._sxx, ridge, self._precision), np.ones((1, 1))
            whitened = self._in_basis(basis)
        count = min(rank, *whitened.shape)
        if self._by_inputs:
            values, vectors = leading_eigenpairs(whitened, count)
        else:
            values, right = leading_eigenpairs(whitened.T @ whitened, count)
            vectors = np.linalg.qr(whitened @ right).Q
        factor = basis @ (scale * vectors)
        if count < rank:
            values, factor = np.pad(values, (0, rank - count)), np.pad(factor, [(0, 0), (0, rank - count)])
        return values, factor


def output_factor(moments: Moments, axis: int, rank: int) -> tuple[Array, Array]:
    """The leading eigenvalues and eigenvectors of Y's Gram along `axis`."""
    return gram_eigenpairs(moments.grams[axis].sum(0), moments.modes.probe(axis), rank)


def solve_holrr(moments: Moments, rank: Sequence[int | None], ridge: float) -> Solution:
    """HOLRR at `rank` = (R0, ..., Rp). None leaves a mode unconstrained, without solving for its factor."""
    input_rank, *output_ranks = rank
    values: list[Array | None] = []
    factors: list[Array | None] = []
    if input_rank is None:
        first, core = _ridge_factorisation(moments, ridge)
        values.append(None)
    else:
        input_values, first = InputProblem(moments).factor(ridge, input_rank)
        core = first.T @ moments.sxy
        values.append(input_values)
    for axis, output_rank in enumerate(output_ranks):
        mode_values, factor = (None, None) if output_rank is None else output_factor(moments, axis, output_rank)
        values.append(mode_values)
        factors.append(factor)
    core = project(core.reshape(-1, *moments.modes.shape), factors, first_axis=1)
    total = float(moments.y_squares.sum()) or 1.0
    return Solution(Tucker(core, (first, *factors)), tuple(v if v is None else v / total for v in values))


def _ridge_factorisation(moments: Moments, ridge: float) -> tuple[Array, Array]:
    """Two factors of A⁺ Sxy whose inner size is the smaller of P and Q."""
    inputs, outputs = moments.sxy.shape
    root = whitener(moments.sxx, ridge, moments.precision)
    if inputs > outputs:
        return root @ (root.T @ moments.sxy), np.eye(outputs)
    root = np.pad(root, [(0, 0), (0, inputs - root.shape[1])])
    return root, root.T @ moments.sxy
