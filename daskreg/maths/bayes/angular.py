"""A distribution over directions that can be drawn from exactly, for aiming proposals."""

from dataclasses import dataclass
from math import log, sqrt

import numpy as np
from numpy.random import Generator

from daskreg.maths.bayes.matrices import solve_lower
from daskreg.maths.tensor import Array


@dataclass(frozen=True)
class AngularGaussian:
    """The direction of `axes @ (z / sqrt(precisions))`, for standard normal z and orthonormal `axes`."""

    axes: Array
    precisions: Array

    @classmethod
    def like_bingham(cls, axes: Array, costs: Array) -> "AngularGaussian":
        """The best envelope of exp(−½ Σ costs x²) on the sphere (Kent, Ganeiber and Mardia, 2018)."""
        gaps, offset = costs - costs.min(), 1.0
        for _ in range(5):  # Newton's method for Σ 1 / (gaps + offset) = 1, applied to its reciprocal.
            shares = 1 / (gaps + offset)
            total = shares.sum()
            offset += total * (total - 1) / shares.dot(shares)
        return cls(axes, gaps + offset)

    def draw(self, rng: Generator) -> Array:
        return unit(self.axes.dot(rng.standard_normal(len(self.axes)) / np.sqrt(self.precisions)))

    def mode(self) -> Array:
        return self.axes[:, self.precisions.argmin()]

    def log_density(self, direction: Array) -> float:
        """Relative to the uniform distribution on the sphere."""
        spread = (direction.dot(self.axes) ** 2).dot(self.precisions)
        return float(np.log(self.precisions).sum() - len(direction) * log(spread)) / 2


@dataclass(frozen=True)
class Skewed:
    """The direction of a lower triangular `root` times a draw from `base`."""

    root: Array
    base: AngularGaussian

    def draw(self, rng: Generator) -> Array:
        return unit(self.root.dot(self.base.draw(rng)))

    def mode(self) -> Array:
        return unit(self.root.dot(self.base.mode()))

    def log_density(self, direction: Array) -> float:
        # The base's formula, given a vector of another length, includes the change of volume on the sphere.
        return self.base.log_density(solve_lower(self.root, direction)) - float(np.log(self.root.diagonal()).sum())


def unit(vector: Array) -> Array:
    scaled: Array = vector / sqrt(vector.dot(vector))
    return scaled
