"""Simulation-based checks that a sweep, rank moves included, leaves the posterior unchanged (Geweke, 2004).

A state from the prior, with data simulated from it, is an exact draw from that data's posterior. After some
sweeps it must still be one. So every function of state and data has the same mean before and after, and
independent repeats give an exact test, however slowly the chain mixes.
"""

import numpy as np
import pytest

from daskreg.maths.bayes import column_moves, gibbs, slice_moves
from daskreg.maths.bayes.conditionals import Gram, SeparableDesign
from daskreg.maths.bayes.model import InverseGamma, Prior, State, TuckerProblem
from daskreg.maths.bayes.rebalance import change_basis
from daskreg.maths.bayes.statistics import Sums
from daskreg.maths.tensor import Tucker

ODDS = 0.8


def prior_state(shape, prior, rng):
    weights = [ODDS ** np.arange(size) for size in shape]
    rank = [1 + rng.choice(len(weight), p=weight / weight.sum()) for weight in weights]
    core_variance = prior.core_variance.draw(rng)
    sizes = zip(prior.factors, shape, rank, strict=True)
    factors = tuple(rng.normal(0, variance**0.5, size) for variance, *size in sizes)
    return State(rng.normal(0, core_variance**0.5, rank), factors, prior.noise_variance.draw(rng), core_variance)


def features(state, x, y):
    coefficient = Tucker(state.core, state.factors).expand()
    errors = y - np.tensordot(x, coefficient, x.ndim - 1)
    sizes = [np.mean(array**2) for array in (state.core, coefficient, errors, *state.factors)]
    return [*state.rank, sum(state.rank), *np.log([*state.variances, *sizes]), (errors**2).mean() / state.variances[0]]


def largest_drift(inputs, outputs, repeats, sweeps, samples=12, noise=0.3):
    """The largest z-score of a change in mean, and the share of repeats in which the rank moved."""
    rng, shape = np.random.default_rng(0), inputs + outputs
    variances = Prior.default(inputs, outputs).factors
    prior = Prior(variances, None, InverseGamma(4, 3), InverseGamma(4, 3 * noise), ODDS)
    x = rng.standard_normal((samples, *inputs)) + 0.5 * rng.standard_normal((samples, *[1] * len(inputs)))
    sxx, changes = np.tensordot(x, x, (0, 0)), []
    for _ in range(repeats):
        state = prior_state(shape, prior, rng)
        y = np.tensordot(x, Tucker(state.core, state.factors).expand(), len(inputs))
        y += rng.normal(0, state.noise_variance**0.5, y.shape)
        sums = Sums(sxx, np.tensordot(x, y, (0, 0)))
        spectrum = sums.gram_spectrum() if len(inputs) == 1 else None
        problem = TuckerProblem(sums, (y**2).sum(), y.size, prior, (1,) * len(shape), shape, spectrum)
        before = features(state, x, y)
        for _ in range(sweeps):
            state, _ = gibbs.sweep(state, problem, rng)
        changes.append(np.subtract(features(state, x, y), before))
    changes = np.array(changes)
    return np.abs(changes.mean(0) / changes.std(0) * repeats**0.5).max(), changes[:, : len(shape)].any(1).mean()


def rank_drift(move, repeats, size=6, length=10, strength=0.25):
    """The z-score of the change in rank under one kind of move alone, and the share of those moves accepted."""
    rng, weights = np.random.default_rng(0), ODDS ** np.arange(size)
    x = rng.standard_normal((length, length)) * np.linspace(0.4, 1, length) * strength
    changes, accepted = [], []
    for rank in 1 + rng.choice(size, repeats, p=weights / weights.sum()):
        factor, slices = rng.standard_normal((size, rank)), rng.standard_normal((rank, length))
        y = factor @ slices @ x.T + rng.standard_normal((size, len(x)))
        design = SeparableDesign(y @ x, None, (Gram.of(x),))
        target = slice_moves.ModeTarget(design, 1.0, 1.0, 1.0)
        for grow in rng.random(16 if move == "slice" else 4) < 0.5:
            if (before := len(slices)) != (size if grow else 1):
                if move == "slice":
                    _, slices = slice_moves.move_slice(target, slices, grow, ODDS, rng)
                else:
                    slices = column_moves.move_column(target, factor, slices, grow, ODDS, rng)
                    factor = target.factor_posterior(slices).draw(rng)
                accepted.append(len(slices) != before)
        changes.append(len(slices) - rank)
    return abs(np.mean(changes) / np.std(changes)) * repeats**0.5, np.mean(accepted)


@pytest.fixture(params=["slice moves", "column moves"])
def either_move(request, monkeypatch):
    """Shapes small enough to simulate have short slices, which would never get column moves."""
    if request.param == "column moves":
        monkeypatch.setattr(gibbs, "LONGEST_AIMED_SLICE", 0)


def test_sweeps_with_rank_moves_keep_the_posterior(either_move):
    drift, moved = largest_drift((3, 3), (4,), repeats=250, sweeps=4)
    assert drift < 3.5
    assert moved > 0.3


@pytest.mark.parametrize("move", ["slice", "column"])
def test_rank_moves_keep_the_posterior(move):
    assert rank_drift(move, 600)[0] < 3


def test_column_moves_are_accepted_where_slices_are_too_long_to_guess():
    by_slice, by_column = (rank_drift(move, 100, size=8, length=200, strength=0.06)[1] for move in ("slice", "column"))
    assert by_column > 2 * by_slice


@pytest.mark.parametrize("aim", [slice_moves.BirthAim, slice_moves.Skewed])
def test_the_check_fails_without_a_proposal_correction(monkeypatch, aim):
    monkeypatch.setattr(aim, "log_density", lambda *_: 0.0)
    assert rank_drift("slice", 2400)[0] > 4


def test_the_check_fails_without_the_density_of_a_columns_direction(monkeypatch):
    monkeypatch.setattr(column_moves.AngularGaussian, "log_density", lambda *_: 0.0)
    assert rank_drift("column", 1500, strength=0.5)[0] > 4


@pytest.mark.parametrize(("size", "rank"), [(2, 1), (5, 2), (9, 7)])
def test_the_prior_of_a_weakest_strength_is_that_of_a_normal_factor(size, rank, rng):
    """Integrated over the new strength and averaged over the others, the ratio of densities is one."""
    factors, fractions = rng.standard_normal((3000, size, rank)), np.geomspace(1e-7, 1 - 1e-9, 300)
    masses = [
        np.trapezoid(np.exp(column_moves.log_prior_gain(strengths, size, strengths[0] * fractions)), np.log(fractions))
        for strengths in np.linalg.eigvalsh(factors.mT @ factors)
    ]
    assert np.mean(masses) == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize(("size", "rank", "length"), [(4, 2, 9), (6, 3, 2), (3, 3, 3), (3, 2, 90)])
def test_a_change_of_basis_keeps_the_coefficient_and_the_prior(size, rank, length, rng):
    before, after = [], []
    for _ in range(1500):
        start = columns, slices = rng.standard_normal((rank, size)), rng.standard_normal((rank, length))
        for _ in range(3):
            columns, slices = change_basis(columns, slices, rng)
        np.testing.assert_allclose(columns.T @ slices, start[0].T @ start[1], atol=1e-9)
        for found, pair in (before, start), (after, (columns, slices)):
            found.append(np.log(np.concatenate([np.linalg.svdvals(matrix) for matrix in pair])))
    changes = np.subtract(after, before)
    assert np.abs(changes.mean(0) / changes.std(0) * len(changes) ** 0.5).max() < 3.5
    assert changes.std(0).min() > 0.03


@pytest.mark.slow
@pytest.mark.parametrize(("inputs", "outputs"), [((3, 3), (3, 2)), ((5,), (3, 3)), ((2, 3, 2), (4,))])
def test_sweeps_keep_the_posterior_at_length(either_move, inputs, outputs):
    assert largest_drift(inputs, outputs, repeats=2000, sweeps=5)[0] < 3.5
