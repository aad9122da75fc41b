"""Kernels as explicit features, which turn kernel HOLRR and the dual form into the linear case.

If K = F Fᵀ is the kernel matrix of some landmarks, φ(x) = F⁺ k(landmarks, x) reproduces their
inner products. With every sample a landmark this is exact, and linear HOLRR on φ solves the paper's
(K Y Yᵀ K) a = λ (K² + ridge K) a. With fewer landmarks it is Nyström's approximation.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from daskreg.maths.linalg import EPSILON, positive_eigenpairs, safe_cholesky
from daskreg.maths.tensor import Array

KernelFunction = Callable[[Array, Array], Array]
KERNEL_NAMES = ("linear", "rbf", "polynomial")
_WELL_CONDITIONED = 1e-9


@dataclass(frozen=True)
class Kernel:
    """a·b, exp(−gamma ‖a − b‖²), (gamma a·b + coef0)^degree, or a function of two sets of rows."""

    kind: str | KernelFunction
    gamma: float = 1.0
    degree: int = 3
    coef0: float = 1.0

    def __call__(self, left: Array, right: Array) -> Array:
        if callable(self.kind):
            return np.asarray(self.kind(left, right), float)
        if self.kind == "linear":
            return np.asarray(left @ right.T)
        if self.kind == "polynomial":
            return np.asarray((left @ (self.gamma * right.T) + self.coef0) ** self.degree)
        # Two more columns put the whole exponent into one product.
        ones, norms = np.ones(len(left)), np.vecdot(left, left)
        weights = np.column_stack([2 * right, -np.ones(len(right)), -np.vecdot(right, right)])
        exponent: Array = np.column_stack([left, norms, ones]) @ (self.gamma * weights.T)
        return np.exp(exponent, out=exponent)


@dataclass(frozen=True)
class Landmarks:
    """Maps encoded rows to their kernel values against `points`; a row with a gap gets NaN."""

    kernel: Kernel
    points: Array

    def __call__(self, rows: Array) -> Array:
        complete = np.asarray(np.isfinite(rows).all(1))
        if complete.all():
            return self.kernel(rows, self.points)
        values = self.kernel(np.where(complete[:, None], rows, 0), self.points)
        values[~complete] = np.nan
        return values


def gram_features(gram: Array, tolerance: float | None = None) -> tuple[Array, Array]:
    """Features F of the samples, with F Fᵀ = `gram`, and the matrix F⁺ᵀ that maps kernel values to them.

    A sample with a gap has a NaN on the diagonal. It gets NaN features and no part in the mapping.
    """
    complete = np.isfinite(gram.diagonal())
    inner = gram if complete.all() else gram[np.ix_(complete, complete)]
    # Any root will do, and Cholesky's takes a tenth of the time where the samples are far from dependent.
    if (found := safe_cholesky(inner, _WELL_CONDITIONED * inner.trace())) is not None:
        root, inverse = found[0], found[1].T
    else:
        values, vectors = positive_eigenpairs(inner, tolerance or np.sqrt(len(gram)) * 8 * EPSILON)
        root, inverse = vectors * np.sqrt(values), vectors / np.sqrt(values)
    width = root.shape[1]
    # A kernel matrix of zeros still needs one feature.
    features, mapping = (np.zeros((len(gram), max(width, 1))) for _ in range(2))
    features[complete, :width], mapping[complete, :width] = root, inverse
    features[~complete] = np.nan
    return features, mapping


def nystrom_residual(landmarks: Landmarks, mapping: Array, rows: Array) -> float:
    """The mean of k(x, x) − ‖φ(x)‖² over some `rows`: the variance that the landmarks do not span."""
    rows = rows[np.isfinite(rows).all(1)][:512]
    if not len(rows):
        return 0.0
    features = landmarks(rows) @ mapping
    return max(0.0, float(landmarks.kernel(rows, rows).trace() - np.vdot(features, features)) / len(rows))
