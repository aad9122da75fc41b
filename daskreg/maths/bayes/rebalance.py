"""Moves between a factor and the core that leave the coefficient, and so the likelihood, unchanged.

Given the core a factor is pinned by the data, and the other way round, so Gibbs steps alone creep along
these directions. Each move here is a draw over a group of transformations (Liu and Sabatti, 2000).
"""

from math import sqrt

import numpy as np
from numpy.random import Generator

from daskreg.maths.bayes.matrices import add_to_diagonal, cholesky, eigenpairs, orthonormal, solve_lower
from daskreg.maths.bayes.model import Prior, State
from daskreg.maths.linalg import EPSILON
from daskreg.maths.tensor import Array, fold, unfold

# Up to this many normal values, a Wishart matrix is drawn most quickly from its definition.
_FEW_VALUES = 1024


def change_basis(short: Array, long: Array, rng: Generator) -> tuple[Array, Array]:
    """Tᵀ `short` and T⁻¹ `long` for a random T. They are Fᵀ and Z in either order, with standard normal priors.

    Given F Z, the matrix S = T Tᵀ is generalised inverse Gaussian, with parameters a and b that are the two
    Gram matrices. Adding a Wishart matrix and inverting gives the same law with a and b exchanged (Matsumoto
    and Yor's property), so doing that twice is a step that keeps the law and is never rejected.
    """
    rank, length = long.shape
    freedom = length - short.shape[1]
    if freedom < 0:
        return change_basis(long, short, rng)[::-1]
    if not freedom:  # The step would stand still. A spare column, drawn from the prior, sets it moving.
        short, longer = change_basis(short, np.hstack([long, rng.standard_normal((rank, 1))]), rng)
        return short, longer[:, :-1]
    basis = orthonormal(long.T)
    long_root, (values, vectors) = long.dot(basis), eigenpairs(short.dot(short.T))
    values = np.maximum(values, EPSILON * values[-1])
    inner = cholesky(add_to_diagonal(_wishart(freedom, rank, rng), values))
    half = solve_lower(inner, (vectors * np.sqrt(values)).T.dot(long_root))
    root = cholesky(half.T.dot(half) + _wishart(freedom, rank, rng))
    return solve_lower(root, long_root.T.dot(short)), root.T.dot(basis.T)


def _wishart(freedom: int, size: int, rng: Generator) -> Array:
    if freedom <= max(size, _FEW_VALUES // size):
        root = rng.standard_normal((size, freedom))
    else:  # Bartlett's decomposition.
        root = np.tril(rng.standard_normal((size, size)), -1)
        add_to_diagonal(root, np.sqrt([rng.chisquare(freedom - row) for row in range(size)]))
    wishart: Array = root.dot(root.T)
    return wishart


def rebalance(state: State, prior: Prior, rng: Generator) -> State:
    """Change the basis of one mode, then trade each factor's overall scale against the core's and τ²."""
    variances = prior.isotropic_variances
    if not variances:
        return state
    factors, core_variance = list(state.factors), state.core_variance
    chosen = list(variances)[int(rng.random() * len(variances))]
    factor_scale, core_scale = sqrt(variances[chosen]), sqrt(core_variance)
    columns, slices = change_basis(factors[chosen].T / factor_scale, unfold(state.core, chosen) / core_scale, rng)
    factors[chosen] = columns.T * factor_scale

    hyperprior = prior.core_variance
    for mode, variance in variances.items():
        rate = float(np.vdot(factors[mode], factors[mode])) / (2 * variance) + hyperprior.scale / core_variance
        growth = rng.standard_gamma(factors[mode].size / 2 + hyperprior.shape) / rate
        factors[mode] = factors[mode] * sqrt(growth)
        core_variance /= growth
    core = fold(slices * sqrt(core_variance), chosen, state.rank)
    return State(core, tuple(factors), state.noise_variance, core_variance)
