"""One sweep of the sampler."""

import numpy as np
from numpy.random import Generator

from daskreg.maths.bayes.column_moves import move_column
from daskreg.maths.bayes.conditionals import Design, update_factors
from daskreg.maths.bayes.model import State, TuckerProblem
from daskreg.maths.bayes.rebalance import rebalance
from daskreg.maths.bayes.slice_moves import LONGEST_AIMED_SLICE, ModeTarget, move_slice
from daskreg.maths.tensor import Array


def sweep(state: State, problem: TuckerProblem, rng: Generator, effort: float = 1.0) -> tuple[State, float]:
    """Draw each factor (with its rank, where that is free), the core, σ² and τ², then rebalance.

    A column move costs about as much as the rest of the sweep, and is tried with probability `effort`.
    Returns the new state and its sum of squared residuals.
    """
    prior = problem.prior

    def draw_factor(mode: int, design: Design, slices: Array) -> tuple[Array, Array]:
        factor_prior, lowest, highest = prior.factors[mode], problem.min_rank[mode], problem.max_rank[mode]
        if lowest < highest and isinstance(factor_prior, float):
            grow, factor = rng.random() < 0.5, state.factors[mode]
            if len(slices) != (highest if grow else lowest):
                # The other ranks set the length of a slice, so a move and its reverse are of the same kind.
                if slices.shape[1] <= max(len(factor), LONGEST_AIMED_SLICE):
                    return move_slice(ModeTarget.at(state, design, factor_prior), slices, grow, prior.rank_odds, rng)
                if rng.random() < effort:
                    target = ModeTarget.at(state, design, factor_prior)
                    slices = move_column(target, factor, slices, grow, prior.rank_odds, rng)
        return design.posterior(slices, factor_prior, state.noise_variance).draw(rng), slices

    _, factors, design = update_factors(state, problem, draw_factor)
    core = design.posterior(prior.core or state.core_variance, state.noise_variance).draw(rng)
    squared_error = design.squared_error(core, problem.y_squares)
    noise_variance = prior.noise_variance.updated(problem.observations, squared_error).draw(rng)
    core_variance = prior.core_variance.updated(core.size, float(np.vdot(core, core))).draw(rng)
    return rebalance(State(core, factors, noise_variance, core_variance), prior, rng), squared_error
