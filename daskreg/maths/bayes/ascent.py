"""The fast algorithm at a given rank: a Gibbs sweep with each draw replaced by its mean."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf, log, sqrt

import numpy as np

from daskreg.maths.bayes.conditionals import Design, update_factors
from daskreg.maths.bayes.gaussian import KroneckerGaussian
from daskreg.maths.bayes.matrices import orthonormal
from daskreg.maths.bayes.model import State, TuckerProblem
from daskreg.maths.bayes.slice_moves import ModeTarget, without_direction
from daskreg.maths.tensor import Array

# How many slices each mode gains: +1 or -1.
RankStep = Mapping[int, int]


@dataclass(frozen=True)
class Estimate:
    """`score` is Laplace's approximation to the log posterior of the rank, up to a constant."""

    state: State
    score: float = -inf


def ascend(state: State, problem: TuckerProblem, step: RankStep | None = None) -> Estimate:
    """One sweep of conditional means, taking a `step` in rank on the way.

    A factor with the default prior is kept orthogonal. The joint mode would instead shrink it to nothing
    while the core and τ² grow without bound.
    """
    prior, variances = problem.prior, problem.prior.isotropic_variances
    factor_costs = []

    def maximise_factor(mode: int, design: Design, slices: Array) -> tuple[Array, Array]:
        posterior = design.posterior(slices, prior.factors[mode], state.noise_variance)
        factor = posterior.mean()
        if mode not in variances:
            return factor, slices
        # A rotation within the factor's span is absorbed by the core, so it costs nothing.
        cost = posterior.log_occam(variances[mode]) + prior.entry_cost * factor.size
        factor_costs.append(cost * (1 - len(slices) / len(factor)))
        if step and mode in step:
            target = ModeTarget.at(state, design, variances[mode])
            factor, slices = (_grow if step[mode] > 0 else _prune)(target, factor, slices)
        basis, length = orthonormal(factor), sqrt(len(factor) * variances[mode])
        return basis * length, (basis.T.dot(factor) / length).dot(slices)

    _, factors, design = update_factors(state, problem, maximise_factor)
    posterior = design.posterior(prior.core or state.core_variance, state.noise_variance)
    core = posterior.mean()
    squared_error, core_squares = design.squared_error(core, problem.y_squares), float(np.vdot(core, core))
    score = -(problem.observations * log(state.noise_variance) + squared_error / state.noise_variance) / 2
    score += sum(core.shape) * log(prior.rank_odds) - sum(factor_costs)

    determined, core_variance = 0.0, state.core_variance
    if isinstance(posterior, KroneckerGaussian):
        score -= core_squares / (2 * core_variance) + posterior.log_occam(core_variance)
        # The variances maximise the evidence with the core integrated out (MacKay, 1992).
        determined = core.size - float((1 / posterior.precisions).sum()) / core_variance
        core_variance = prior.core_variance.updated(determined, core_squares).mode()
    # Correlated observations are discounted, so they can be fewer than the entries that they determine.
    noise_variance = prior.noise_variance.updated(max(problem.observations - determined, 1), squared_error).mode()
    return Estimate(State(core, factors, noise_variance, core_variance), score)


def converge(state: State, problem: TuckerProblem, tolerance: float, most: int, goal: float = -inf) -> Estimate:
    """Ascend until the score settles, or plainly will not reach `goal`."""
    estimate = ascend(state, problem)
    for _ in range(most - 1):
        previous, estimate = estimate, ascend(estimate.state, problem)
        change = abs(estimate.score - previous.score)
        if change < tolerance or estimate.score + 5 * change < goal:
            break
    return estimate


def _grow(target: ModeTarget, factor: Array, slices: Array) -> tuple[Array, Array]:
    """Add the column that the residual most lacks. The next update of the core fills its slice."""
    residual = target.design.residual(factor, slices)
    span = orthonormal(factor)
    column = np.linalg.svd(residual - span @ (span.T @ residual), full_matrices=False).U[:, :1]
    return np.hstack([factor, column]), np.vstack([slices, np.zeros(slices.shape[1])])


def _prune(target: ModeTarget, factor: Array, slices: Array) -> tuple[Array, Array]:
    kept = without_direction(slices, target.death_aim(slices, factor).mode())
    return target.factor_posterior(kept).mean(), kept
