"""The leading empirical orthogonal functions of a sample, by subspace iteration on its shorter side."""

import numpy as np

from daskreg.maths.linalg import column_signs, positive_eigenpairs
from daskreg.maths.tensor import Array

_OVERSAMPLING, _ITERATIONS = 10, 3
_NEGLIGIBLE = 1e-10


def leading_patterns(sample: Array, count: int) -> Array:
    """Up to `count` leading right singular vectors of (n, cells) `sample`, as columns, and at least one."""
    wide = len(sample) < sample.shape[1]
    short = sample if wide else sample.T
    width = min(count + _OVERSAMPLING, len(short))
    gram = short @ short.T if len(short) < 4 * _ITERATIONS * width else None  # where that is less work
    basis = np.random.default_rng(0).standard_normal((len(short), width)).astype(sample.dtype)
    for _ in range(_ITERATIONS):
        basis = np.linalg.qr(short @ (basis.T @ short).T if gram is None else gram @ basis).Q
    scores = (basis.T @ short).astype(float, copy=False)
    values, vectors = positive_eigenpairs(scores @ scores.T, _NEGLIGIBLE)
    if not len(values):
        return np.eye(sample.shape[1], 1)
    values, vectors = values[:count], vectors[:, :count]
    patterns = ((vectors / np.sqrt(values)).T @ scores).T if wide else basis @ vectors
    return np.asarray(patterns * column_signs(patterns))
