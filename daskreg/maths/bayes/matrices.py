"""Linear algebra for matrices so small that checking the arguments would cost more than the work.

That is why LAPACK is called directly, and why a sweep says `a.dot(b)`, which takes half the time of `a @ b`.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from daskreg.maths.linalg import Spectrum
from daskreg.maths.tensor import Array


def spectrum(gram: Array) -> Spectrum:
    values, vectors = eigenpairs(gram)
    return Spectrum(np.maximum(values, 0.0), vectors)


def eigenpairs(symmetric: Array) -> tuple[Array, Array]:
    values, vectors, failed = lapack.dsyevd(symmetric, True, True)
    if failed:
        raise np.linalg.LinAlgError("eigenvalues did not converge")
    return values, vectors


def cholesky(matrix: Array) -> Array:
    """The lower factor of a symmetric matrix, which is overwritten."""
    root: Array
    root, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("matrix is not positive definite")
    return root


def solve_lower(root: Array, right: Array, transposed: bool = False) -> Array:
    solution: Array = lapack.dtrtrs(root, right, True, transposed)[0]
    return solution


def orthonormal(matrix: Array) -> Array:
    """The Q of a tall matrix's QR factorisation."""
    basis: Array = lapack.dorgqr(*lapack.dgeqrf(matrix)[:2], overwrite_a=True)[0]
    return basis


def complement(matrix: Array) -> Array:
    """An orthonormal basis of what the columns of a tall matrix do not span."""
    size, rank = matrix.shape
    return orthonormal(np.hstack([matrix, np.zeros((size, size - rank))]))[:, rank:]


def kronecker(left: Array, right: Array) -> Array:
    """`np.kron` of matrices, at a fifth of its overhead."""
    product: Array = left[:, None, :, None] * right[:, None, :]
    return product.reshape(len(left) * len(right), -1)


def kronecker_values(spectra: Sequence[Spectrum]) -> Array:
    """The eigenvalues of a Kronecker product, in the order of the product of the eigenvectors."""
    values = spectra[-1].values
    for axis in spectra[-2::-1]:
        values = (axis.values[:, None] * values).ravel()
    return values


def times_kronecker(rows: Array, matrices: Sequence[Array]) -> Array:
    """`rows` times the Kronecker product of `matrices`. Each step moves its axis to the front, without a copy."""
    product = rows
    for matrix in reversed(matrices):
        product = matrix.T.dot(product.reshape(-1, len(matrix)).T)
    return product.reshape(-1, len(rows)).T


def add_to_diagonal(matrix: Array, value: float | Array) -> Array:
    """Works in place, on a contiguous matrix."""
    matrix.ravel("K")[:: len(matrix) + 1] += value
    return matrix
