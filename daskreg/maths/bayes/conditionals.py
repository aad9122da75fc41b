"""The full conditionals, equations (3) to (5), without their design matrices.

With one factor F singled out, the coefficient unfolds along that mode as F Z, where the rows of Z, the
`slices`, are the core's unfolding. A design holds what the data say about F Z, given the other factors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np

from daskreg.maths.bayes.gaussian import CanonicalNormal, DenseGaussian, Gaussian, KroneckerGaussian
from daskreg.maths.bayes.matrices import kronecker, spectrum, times_kronecker
from daskreg.maths.bayes.model import State, TuckerProblem
from daskreg.maths.bayes.statistics import RESOLUTION, Statistics, project_modes
from daskreg.maths.linalg import Spectrum
from daskreg.maths.tensor import Array, fold, unfold


@dataclass(slots=True)
class Gram:
    """One Kronecker factor of a design. Several steps of a sweep need its spectrum, which is found once."""

    matrix: Array
    _spectrum: Spectrum | None = None

    @classmethod
    def of(cls, factor: Array) -> "Gram":
        return cls(factor.T.dot(factor))

    def spectrum(self) -> Spectrum:
        if self._spectrum is None:
            self._spectrum = spectrum(self.matrix)
        return self._spectrum


def times_grams(rows: Array, grams: Sequence[Gram]) -> Array:
    return times_kronecker(rows, [gram.matrix for gram in grams])


@dataclass(slots=True)
class CoreDesign:
    """Equation (5): the information on the core is UᵀXᵀXU ⊗ V_1ᵀV_1 ⊗ ... ⊗ V_MᵀV_M."""

    cross: Array
    grams: Sequence[Gram]

    def posterior(self, prior: float | CanonicalNormal, noise_variance: float) -> Gaussian:
        shift = self.cross / noise_variance
        if isinstance(prior, CanonicalNormal):
            information = reduce(kronecker, [gram.matrix for gram in self.grams])
            return DenseGaussian.update(prior, information / noise_variance, shift)
        return KroneckerGaussian.update(prior, [gram.spectrum() for gram in self.grams], shift, noise_variance)

    def squared_error(self, core: Array, y_squares: float) -> float:
        explained = 2 * np.vdot(core, self.cross) - np.vdot(core, times_grams(core.reshape(1, -1), self.grams))
        return max(y_squares - float(explained), RESOLUTION * y_squares)


@dataclass(slots=True)
class SeparableDesign:
    """Equation (4), and (3) where X has one mode: the information on F Z is rows ⊗ columns."""

    cross: Array
    rows: Spectrum | None  # None is the identity.
    columns: Sequence[Gram]

    def slice_gram(self, slices: Array) -> Array:
        gram: Array = times_grams(slices, self.columns).dot(slices.T)
        return gram

    def posterior(self, slices: Array, prior: float | CanonicalNormal, noise_variance: float) -> Gaussian:
        gram, shift = self.slice_gram(slices), self.cross.dot(slices.T) / noise_variance
        if isinstance(prior, CanonicalNormal):
            rows = self.weigh_rows(np.eye(len(shift)))
            return DenseGaussian.update(prior, kronecker(rows, gram / noise_variance), shift)
        if self.rows is None:
            return DenseGaussian.update(prior, gram / noise_variance, shift)
        return KroneckerGaussian.update(prior, (self.rows, spectrum(gram)), shift, noise_variance)

    def between(self, left: Array, right: Array) -> Array:
        """As for a `CoupledDesign`, with a single entry for the other inputs."""
        products: Array = left.T.dot(self.weigh_rows(right))
        return products[:, None, :, None]

    def weigh_rows(self, matrix: Array) -> Array:
        if self.rows is None:
            return matrix
        weighed: Array = self.rows.vectors @ (self.rows.values[:, None] * (self.rows.vectors.T @ matrix))
        return weighed

    def residual(self, factor: Array, slices: Array) -> Array:
        """The gradient of minus half the squared error with respect to F Z."""
        residual: Array = self.cross - self.weigh_rows(factor) @ times_grams(slices, self.columns)
        return residual

    def separable(self) -> "SeparableDesign":
        return self


@dataclass(slots=True)
class CoupledDesign:
    """Equation (3): XᵀX ties the rows of the factor to the other input modes."""

    cross: Array
    gram: Array  # (size, size, others, others): XᵀX in the other input factors' coordinates.
    columns: Sequence[Gram]  # Those of the output factors.

    @classmethod
    def of(cls, statistics: Statistics, mode: int, columns: Sequence[Gram]) -> "CoupledDesign":
        """From statistics already projected on every factor but that of `mode`."""
        shape = statistics.input_shape
        split = (prod(shape[:mode]), shape[mode], prod(shape[mode + 1 :]))
        gram = statistics.gram().reshape(split + split).transpose(1, 4, 0, 2, 3, 5).copy()
        gram = gram.reshape(shape[mode], shape[mode], split[0] * split[2], -1)
        return cls(unfold(statistics.cross(), mode), gram, columns)

    def posterior(self, slices: Array, prior: float | CanonicalNormal, noise_variance: float) -> Gaussian:
        size, others, rank = len(self.gram), self.gram.shape[-1], len(slices)
        core = slices.reshape(rank * others, -1)
        pairs = times_grams(core, self.columns).dot(core.T).reshape(rank, others, rank, others)
        weights = pairs.transpose(1, 3, 0, 2).reshape(others**2, -1) / noise_variance
        blocks = self.gram.reshape(size**2, -1).dot(weights).reshape(size, size, rank, rank)
        information = blocks.transpose(0, 2, 1, 3).reshape(size * rank, -1)
        return DenseGaussian.update(prior, information, self.cross.dot(slices.T) / noise_variance)

    def between(self, left: Array, right: Array) -> Array:
        """XᵀX for two choices of the factor, as (left columns, others, right columns, others)."""
        return project_modes(self.gram, (left, right), 0).transpose(0, 2, 1, 3)

    def residual(self, factor: Array, slices: Array) -> Array:
        """The gradient of minus half the squared error with respect to F Z."""
        size, others = len(self.gram), self.gram.shape[-1]
        weighed = times_grams(slices.reshape(len(slices) * others, -1), self.columns).reshape(slices.shape)
        gram = self.gram.transpose(0, 2, 1, 3).reshape(size * others, -1)
        residual: Array = self.cross - (gram @ (factor @ weighed).reshape(size * others, -1)).reshape(size, -1)
        return residual

    def separable(self) -> SeparableDesign:
        """An approximation by partial traces, good enough to aim proposals."""
        rows, others = self.gram.trace(axis1=2, axis2=3), self.gram.trace()
        total = rows.trace() or 1.0
        return SeparableDesign(self.cross, spectrum(rows / total), (Gram(others), *self.columns))


Design = SeparableDesign | CoupledDesign
FactorUpdate = Callable[[int, Design, Array], tuple[Array, Array]]


def slices_design(design: Design, factor: Array) -> CoreDesign:
    """Equation (5) for the core unfolded along the mode of `design`, were that to have this `factor`."""
    gram = design.between(factor, factor)
    return CoreDesign(factor.T.dot(design.cross), (Gram(gram.reshape(len(gram) * gram.shape[1], -1)), *design.columns))


def update_factors(
    state: State, problem: TuckerProblem, update: FactorUpdate
) -> tuple[Array, tuple[Array, ...], CoreDesign]:
    """Replace each factor in turn by `update(mode, design, slices)`, which also returns the slices.

    XᵀY is read at full size twice: projected on the output factors it serves every input mode, and then the
    other way round. Returns the core, the factors and the design that they give the core.
    """
    core, factors = state.core, list(state.factors)
    inputs = len(problem.statistics.input_shape)
    grams = [Gram.of(factor) for factor in factors[inputs:]]

    def visit(mode: int, design: Design) -> Array:
        slices = unfold(core, mode)
        factors[mode], updated = update(mode, design, slices)
        return core if updated is slices else fold(updated, mode, core.shape)

    narrow = problem.statistics.on_outputs(factors[inputs:])
    for mode in range(inputs):
        if problem.input_spectrum is None:
            reduced = narrow.on_inputs(factors[mode + 1 : inputs], mode + 1)
            core = visit(mode, CoupledDesign.of(reduced, mode, tuple(grams)))
        else:
            core = visit(mode, SeparableDesign(unfold(narrow.cross(), 0), problem.input_spectrum, tuple(grams)))
        narrow = narrow.on_inputs(factors[mode : mode + 1], mode)

    latent, cross = Gram(narrow.gram()), problem.statistics.latent_cross(factors[:inputs], narrow)
    for output, mode in enumerate(range(inputs, len(factors))):
        reduced_cross = unfold(project_modes(cross, factors[mode + 1 :], mode + 1), mode)
        core = visit(mode, SeparableDesign(reduced_cross, None, (latent, *grams[:output], *grams[output + 1 :])))
        grams[output], cross = Gram.of(factors[mode]), project_modes(cross, factors[mode : mode + 1], mode)
    return core, tuple(factors), CoreDesign(cross, (latent, *grams))
