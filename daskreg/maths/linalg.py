"""Symmetric eigenproblems and factorisations, robust to rank deficiency and to mixed units."""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from daskreg.maths.tensor import Array

EPSILON = float(np.finfo(np.float64).eps)


def leading_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """The `count` largest eigenvalues of a positive semidefinite matrix, and their vectors as columns."""
    size = len(matrix)
    if size > 256 and 0 < count <= size // 8:
        values, vectors = scipy.linalg.eigh(matrix, subset_by_index=(size - count, size - 1))
    else:
        values, vectors = np.linalg.eigh(matrix)
    return np.maximum(values[: -count - 1 : -1], 0), np.ascontiguousarray(vectors[:, : -count - 1 : -1])


def positive_eigenpairs(matrix: Array, tolerance: float) -> tuple[Array, Array]:
    """The eigenpairs above `tolerance` times the largest eigenvalue, largest first."""
    values, vectors = leading_eigenpairs(matrix, len(matrix))
    count = np.count_nonzero(values > tolerance * values.max(initial=0))
    return values[:count], vectors[:, :count]


def gram_eigenpairs(gram: Array, probe: Array | None, count: int) -> tuple[Array, Array]:
    """Leading eigenpairs of G or, given a `probe` Ω and G Ω, of Nyström's G Ω (Ωᵀ G Ω)⁺ Ωᵀ G."""
    if probe is None:
        return leading_eigenpairs(gram, count)
    basis, triangle = np.linalg.qr(gram)
    values, vectors = positive_eigenpairs(probe.T @ gram, 1e-7)
    root = triangle @ (vectors / np.sqrt(values))
    values, vectors = leading_eigenpairs(root @ root.T, count)
    return values, basis @ vectors


class Spectrum(NamedTuple):
    """Ascending eigenvalues of a Gram matrix, and the eigenvectors, as columns, in which every ridge is diagonal.

    `of` gives them all. A sampler's design may leave out those of eigenvalue zero.
    """

    values: Array
    vectors: Array

    @classmethod
    def of(cls, sxx: Array) -> "Spectrum":
        return cls(*np.linalg.eigh(sxx))

    def resolves(self, ridge: float) -> bool:
        """Whether Sxx + ridge I is conditioned well enough for them. If not, `whitener` is the way."""
        return bool(self.values[0] + ridge > 1e-7 * self.values[-1] > 0)


def whitener(sxx: Array, ridge: float, precision: float = EPSILON) -> Array:
    """A (P, r) matrix W with Wᵀ A W = I and W Wᵀ = A⁺, for A = `sxx` + `ridge` I.

    A is first scaled to a unit diagonal, so that inputs in small units are not taken for collinear ones.
    Constant inputs get zero rows. `precision` is the rounding unit of what W will multiply.
    """
    varying = sxx.diagonal() > 0
    if not varying.all():
        inner = whitener(sxx[np.ix_(varying, varying)], ridge, precision)
        padded = np.zeros((len(sxx), inner.shape[1]))
        padded[varying] = inner
        return padded
    scale = 1 / np.sqrt(sxx.diagonal() + ridge)[:, None]
    scaled = sxx * scale * scale.T
    np.fill_diagonal(scaled, 1)
    tolerance = max(16 * len(sxx) * EPSILON, (100 * precision) ** 2)
    if (found := safe_cholesky(scaled, tolerance)) is not None:
        return np.asarray(scale * found[1].T)
    values, vectors = np.linalg.eigh(scaled)
    kept = values > tolerance
    root = scale * vectors[:, kept] / np.sqrt(values[kept])
    null = np.linalg.qr(scale * vectors[:, ~kept]).Q
    return np.asarray(root - null @ (null.T @ root))  # the solution of least norm


def safe_cholesky(matrix: Array, floor: float) -> tuple[Array, Array] | None:
    """The lower factor and its inverse, if every eigenvalue is surely above `floor`."""
    try:
        inverse = _invert_lower(lower := np.linalg.cholesky(matrix))
    except np.linalg.LinAlgError:
        return None
    return (lower, inverse) if np.vdot(inverse, inverse) * floor < 1 else None


def _invert_lower(lower: Array) -> Array:
    # By halves, on matrix products: SciPy's triangular routines hold the GIL, and NumPy has none.
    half = len(lower) // 2
    if half < 32:
        return np.linalg.inv(lower)
    inverse = np.zeros_like(lower)
    inverse[:half, :half] = top = _invert_lower(lower[:half, :half])
    inverse[half:, half:] = bottom = _invert_lower(lower[half:, half:])
    inverse[half:, :half] = -bottom @ (lower[half:, :half] @ top)
    return inverse


def column_signs(matrix: Array) -> Array:
    """Signs that make each column's largest entry positive; of near ties, the first."""
    size = np.abs(matrix)
    leading = (size >= (1 - 1e-6) * size.max(0)).argmax(0)
    return np.where(matrix[leading, np.arange(matrix.shape[1])] < 0, -1.0, 1.0)
