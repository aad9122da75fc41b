"""The prior, the posterior that it defines with the data, and one point in that posterior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from daskreg.maths.bayes.gaussian import CanonicalNormal
from daskreg.maths.bayes.statistics import Statistics
from daskreg.maths.linalg import Spectrum
from daskreg.maths.tensor import Array, Shape


@dataclass(frozen=True)
class InverseGamma:
    shape: float
    scale: float

    def updated(self, count: float, squares: float) -> "InverseGamma":
        """The posterior of a variance, after `count` centred normal values with this sum of `squares`."""
        return InverseGamma(self.shape + count / 2, self.scale + squares / 2)

    def draw(self, rng: np.random.Generator) -> float:
        return self.scale / rng.standard_gamma(self.shape)

    def mode(self) -> float:
        return self.scale / (self.shape + 1)


@dataclass(frozen=True)
class Prior:
    """Meant for data of unit mean square, so that the defaults do not depend on units.

    A factor's prior is either the variance of its independent entries or a full normal. The core's entries
    are N(0, τ²) with τ² ~ `core_variance`, unless `core` is given. p(rank) ∝ `rank_odds` ** sum(rank).
    """

    factors: tuple[float | CanonicalNormal, ...]
    core: CanonicalNormal | None = None
    core_variance: InverseGamma = InverseGamma(0.5, 1e-4)
    noise_variance: InverseGamma = InverseGamma(1e-3, 1e-8)
    rank_odds: float = 0.5
    # What the fast algorithm charges for a factor's free entry. Its log prior density averages a half below the peak.
    entry_cost: float = 0.0

    @classmethod
    def default(cls, input_shape: Shape, output_shape: Shape) -> "Prior":
        """Each latent input then has unit variance, and each output the variance of the core's sum."""
        return cls((*(1 / size for size in input_shape), *(1.0 for _ in output_shape)))

    @cached_property
    def isotropic_variances(self) -> dict[int, float]:
        """The entry variance of each mode whose prior is unchanged by rotating factor against core."""
        if self.core is not None:
            return {}
        return {mode: prior for mode, prior in enumerate(self.factors) if isinstance(prior, float)}


@dataclass(frozen=True)
class TuckerProblem:
    """A posterior. Y has been whitened by Σ_E, so the noise here is independent."""

    statistics: Statistics
    y_squares: float
    observations: float
    prior: Prior
    min_rank: Shape
    max_rank: Shape
    # Of XᵀX, where X has a single mode: it makes that factor's conditional diagonal.
    input_spectrum: Spectrum | None = None

    @property
    def shape(self) -> Shape:
        return self.statistics.input_shape + self.statistics.output_shape


@dataclass(frozen=True)
class State:
    core: Array
    factors: tuple[Array, ...]
    noise_variance: float
    core_variance: float

    @property
    def rank(self) -> Shape:
        return self.core.shape

    @property
    def variances(self) -> tuple[float, float]:
        return self.noise_variance, self.core_variance
