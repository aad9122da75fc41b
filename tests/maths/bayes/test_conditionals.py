"""Each conditional against the poster's equations (3) to (5), written with their design matrices."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_normal

from benchmarks.literal_gibbs import core_design, input_design, output_design
from daskreg.maths.bayes.conditionals import slices_design, update_factors
from daskreg.maths.bayes.gaussian import CanonicalNormal
from daskreg.maths.bayes.model import Prior, State, TuckerProblem
from daskreg.maths.bayes.statistics import Rows, Sums

NOISE_VARIANCE, PRIOR_VARIANCE = 0.7, 1.3
modes = st.lists(st.integers(1, 4).flatmap(lambda n: st.tuples(st.just(n), st.integers(1, n))), min_size=1, max_size=3)


class Basis:
    """Stands in for a generator, so that a draw reveals one column of its covariance's root."""

    def __init__(self, index):
        self.index, self.used = index, 0

    def standard_normal(self, shape):
        size = int(np.prod(shape))
        self.used += size
        return (np.arange(self.used - size, self.used) == self.index).astype(float).reshape(shape)


def covariance_of_draws(posterior):
    posterior.draw(counter := Basis(-1))
    root = np.array([(posterior.draw(Basis(index)) - posterior.mean()).ravel() for index in range(counter.used)])
    return root.T @ root


def case(inputs, outputs, samples, as_rows, seed):
    rng = np.random.default_rng(seed)
    x, y = (rng.standard_normal((samples, *(size for size, _ in side))) for side in (inputs, outputs))
    factors = tuple(rng.standard_normal(shape) for shape in inputs + outputs)
    state = State(rng.standard_normal([rank for _, rank in inputs + outputs]), factors, NOISE_VARIANCE, 1.0)
    statistics = Rows(x, y) if as_rows else Sums(np.tensordot(x, x, (0, 0)), np.tensordot(x, y, (0, 0)))
    spectrum = statistics.gram_spectrum() if len(inputs) == 1 else None
    prior = Prior.default(x.shape[1:], y.shape[1:])
    return x, y, state, TuckerProblem(statistics, (y**2).sum(), y.size, prior, state.rank, state.rank, spectrum)


def literal_design(x, y, core, factors, mode):
    """The design of a row-major factor, and Y in the order of its rows."""
    if mode < x.ndim - 1:
        return input_design(x, core, factors, mode), y.ravel()
    unfolded = np.moveaxis(y, mode - x.ndim + 2, 0).ravel()
    return np.kron(np.eye(len(factors[mode])), output_design(x, core, factors, mode)), unfolded


def check(posterior_under, design, target, stated, rng):
    size = design.shape[1]
    mean, covariance, prior = np.zeros(size), PRIOR_VARIANCE * np.eye(size), PRIOR_VARIANCE
    if stated:
        root = rng.standard_normal((size, 2 * size))
        mean, covariance = rng.standard_normal(size), root @ root.T / size + np.eye(size)
        prior = CanonicalNormal(np.linalg.inv(covariance), np.linalg.solve(covariance, mean))
    expected = np.linalg.inv(design.T @ design / NOISE_VARIANCE + np.linalg.inv(covariance))
    shift = design.T @ target / NOISE_VARIANCE + np.linalg.solve(covariance, mean)
    posterior = posterior_under(prior)
    np.testing.assert_allclose(posterior.mean().ravel(), expected @ shift, atol=1e-7)
    np.testing.assert_allclose(covariance_of_draws(posterior), expected, atol=1e-7)
    return posterior


@given(modes, modes, st.integers(2, 9), st.booleans(), st.booleans(), st.integers(0, 99))
def test_every_conditional_of_a_sweep_is_the_posters(inputs, outputs, samples, as_rows, stated, seed):
    outputs = outputs[: 5 - len(inputs)]
    x, y, state, problem = case(inputs, outputs, samples, as_rows, seed)
    rng, factors = np.random.default_rng(seed), list(state.factors)

    def update(mode, design, slices):
        literal = literal_design(x, y, state.core, factors, mode)
        posterior = check(lambda prior: design.posterior(slices, prior, NOISE_VARIANCE), *literal, stated, rng)
        factors[mode] = posterior.draw(rng)
        order = np.moveaxis(np.arange(state.core.size).reshape(state.rank), mode, 0).ravel()
        of_slices, given = core_design(x, factors)[:, order], slices_design(design, factors[mode])
        check(lambda prior: given.posterior(prior, NOISE_VARIANCE), of_slices, y.ravel(), False, rng)
        return factors[mode], slices

    _, _, design = update_factors(state, problem, update)
    literal = core_design(x, factors)
    check(lambda prior: design.posterior(prior, NOISE_VARIANCE), literal, y.ravel(), stated, rng)
    squared_error = ((y.ravel() - literal @ state.core.ravel()) ** 2).sum()
    assert design.squared_error(state.core, problem.y_squares) == pytest.approx(squared_error)


@pytest.mark.parametrize("inputs", [[(7, 2)], [(3, 2), (4, 3)]])
@pytest.mark.parametrize("as_rows", [False, True])
def test_evidence_is_the_likelihood_with_the_factor_integrated_out(inputs, as_rows):
    x, y, state, problem = case(inputs, [(3, 2), (2, 1)], 5, as_rows, seed=0)

    def update(mode, design, slices):
        literal, target = literal_design(x, y, state.core, list(state.factors), mode)
        noise = NOISE_VARIANCE * np.eye(y.size)
        marginal = multivariate_normal(cov=noise + PRIOR_VARIANCE * literal @ literal.T).logpdf(target)
        evidence = design.posterior(slices, PRIOR_VARIANCE, NOISE_VARIANCE).log_evidence(PRIOR_VARIANCE)
        assert evidence == pytest.approx(marginal - multivariate_normal(cov=noise).logpdf(target))
        return state.factors[mode], slices

    update_factors(state, problem, update)


def test_large_statistics_project_like_their_definition(rng):
    x, y = rng.standard_normal((400, 6, 7, 3)), rng.standard_normal((400, 4, 5))
    factors = [None, *(rng.standard_normal((size, 2)) for size in (7, 3, 4, 5))]
    z, w = np.einsum("nijk,jb,kc->nibc", x, *factors[1:3]), np.einsum("nlm,ld,me->nde", y, *factors[3:])
    for statistics in Rows(x, y), Sums(np.tensordot(x, x, (0, 0)), np.tensordot(x, y, (0, 0))):
        projected = statistics.on_inputs(factors[1:3], 1).on_outputs(factors[3:])
        np.testing.assert_allclose(projected.cross(), np.tensordot(z, w, (0, 0)), atol=1e-8)
        np.testing.assert_allclose(projected.gram(), np.tensordot(z, z, (0, 0)).reshape(24, 24), atol=1e-8)
