"""What the likelihood needs of centred data, held as sums of products or, for wide X, as the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property, reduce
from math import prod

import numpy as np
from numpy.random import Generator

from daskreg.maths.bayes.matrices import add_to_diagonal, cholesky, kronecker, spectrum
from daskreg.maths.linalg import Spectrum, positive_eigenpairs
from daskreg.maths.tensor import Array, Shape, mode_product

Factors = Sequence[Array]

# The least share of Y's squares that a residual is believed to hold: moments of float32 data are no finer.
RESOLUTION = 1e-7
# With fewer columns than this, one product with the factors' Kronecker product is limited by reading X.
_MANY_COLUMNS = 48


@dataclass(slots=True)
class Sums:
    """XᵀX, shaped (*inputs, *inputs), and XᵀY, shaped (*inputs, *outputs). Nothing here depends on N."""

    sxx: Array
    sxy: Array

    @property
    def input_shape(self) -> Shape:
        return self.sxx.shape[: self.sxx.ndim // 2]

    @property
    def output_shape(self) -> Shape:
        return self.sxy.shape[self.sxx.ndim // 2 :]

    @property
    def size(self) -> int:
        return self.sxx.size + self.sxy.size

    def scaled(self, x_gain: float, y_gain: float) -> "Sums":
        return Sums(self.sxx * x_gain**2, self.sxy * (x_gain * y_gain))

    def x_squares(self) -> Array:
        return self.gram().diagonal()

    def simulate(self, count: int, rng: Generator) -> Array:
        """Rows whose covariance is XᵀX."""
        gram = self.gram().copy()
        root = cholesky(add_to_diagonal(gram, 1e-5 * gram.trace() or 1.0))
        return rng.standard_normal((count, len(gram))) @ root.T

    def on_inputs(self, factors: Factors, first: int = 0) -> "Sums":
        """The statistics in the coordinates of `factors`, for consecutive modes of X from the `first`."""
        if not factors:
            return self
        rows = project_modes(self.sxx, factors, first)
        return Sums(project_modes(rows, factors, first + rows.ndim // 2), project_modes(self.sxy, factors, first))

    def on_outputs(self, factors: Factors) -> "Sums":
        return Sums(self.sxx, project_modes(self.sxy, factors, self.sxx.ndim // 2))

    def latent_cross(self, factors: Factors, latent: "Statistics") -> Array:
        """The `cross` of `on_inputs(factors)`. `latent` already has X in those coordinates."""
        return project_modes(self.sxy, factors, 0)

    def gram(self) -> Array:
        return self.sxx.reshape(prod(self.input_shape), -1)

    def gram_times(self, matrix: Array) -> Array:
        return np.asarray(self.gram() @ matrix)

    def cross(self) -> Array:
        return self.sxy

    def gram_spectrum(self) -> Spectrum:
        return spectrum(self.gram())


@dataclass(frozen=True)
class Rows:
    """X, shaped (N, *inputs), and Y, shaped (N, *outputs)."""

    x: Array
    y: Array

    @property
    def input_shape(self) -> Shape:
        return self.x.shape[1:]

    @property
    def output_shape(self) -> Shape:
        return self.y.shape[1:]

    @property
    def size(self) -> int:
        return self.x.size + self.y.size

    def scaled(self, x_gain: float, y_gain: float) -> "Rows":
        """Sweeps are limited by reading X. In float32 it is half the size, and still finer than `RESOLUTION`."""
        if x_gain != 1:
            return Rows(np.multiply(self.x, x_gain, out=np.empty(self.x.shape, np.float32)), self.y * y_gain)
        return Rows(self.x.astype(np.float32, copy=False), self.y * y_gain)

    def x_squares(self) -> Array:
        flat = self.x.reshape(len(self.x), -1)
        return np.asarray(np.einsum("np,np->p", flat, flat, dtype=float))

    def simulate(self, count: int, rng: Generator) -> Array:
        """Rows whose covariance is XᵀX."""
        weights = rng.standard_normal((count, len(self.x)), self.x.dtype)
        return (weights @ self.x.reshape(len(self.x), -1)).astype(np.float64)

    def on_inputs(self, factors: Factors, first: int = 0) -> "Rows":
        """The data in the coordinates of `factors`, for consecutive modes of X from the `first`."""
        return Rows(project_modes(self.x, [factor.astype(self.x.dtype) for factor in factors], first + 1), self.y)

    def on_outputs(self, factors: Factors) -> "Rows":
        return Rows(self.x, project_modes(self.y, factors, 1))

    def latent_cross(self, factors: Factors, latent: "Statistics") -> Array:
        """The `cross` of `on_inputs(factors)`. `latent` already has X in those coordinates."""
        assert isinstance(latent, Rows)
        return Rows(latent.x, self.y).cross()

    def gram(self) -> Array:
        flat = self._flat_x
        gram: Array = flat.T @ flat
        return gram

    def gram_times(self, matrix: Array) -> Array:
        """Without XᵀX, which wide X has no room for."""
        return np.asarray(self._flat_x.T @ (self._flat_x @ matrix))

    def cross(self) -> Array:
        cross: Array = self._flat_x.T @ self.y.reshape(len(self.y), -1)
        return cross.reshape(self.input_shape + self.output_shape)

    def gram_spectrum(self) -> Spectrum:
        flat = self.x.reshape(len(self.x), -1).astype(np.float64)
        values, vectors = positive_eigenpairs(flat @ flat.T, 1e-11)
        return Spectrum(values[::-1].copy(), flat.T @ (vectors / np.sqrt(values))[:, ::-1])

    @cached_property
    def _flat_x(self) -> Array:
        return self.x.reshape(len(self.x), -1).astype(np.float64, copy=False)


Statistics = Sums | Rows


def aligned(statistics: Statistics) -> Statistics:
    """An array that came over the network can start at any byte, and every product would then copy it."""
    return type(statistics)(
        *(np.require(getattr(statistics, part.name), requirements="A") for part in fields(statistics))
    )


def project_modes(tensor: Array, factors: Factors, first: int) -> Array:
    """`project` without its planning. Narrow factors of the last axes are applied as one Kronecker product."""
    for axis, factor in enumerate(factors, first):
        if axis + 1 < tensor.ndim == first + len(factors):
            ranks = [later.shape[1] for later in factors[axis - first :]]
            if prod(ranks) < min(_MANY_COLUMNS, prod(tensor.shape[:axis]) // 2):
                joint = reduce(kronecker, factors[axis - first :])
                reduced: Array = tensor.reshape(-1, len(joint)).dot(joint)
                return reduced.reshape(*tensor.shape[:axis], *ranks)
        tensor = mode_product(tensor, factor.T, axis)
    return tensor
