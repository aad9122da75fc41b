import numpy as np
from arviz_stats.base.array import array_stats as arviz
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from daskreg.maths.bayes.convergence import bulk_ess, mean_error, r_hat, tail_ess


@given(st.integers(2, 4), st.integers(4, 300), st.floats(-0.8, 0.99), st.integers(0, 99))
def test_the_figures_are_those_of_arviz(chains, draws, memory, seed):
    rng = np.random.default_rng(seed)
    smooth, offset, tied = lfilter([1], [1, -memory], rng.standard_normal((3, chains, draws)))
    traces = np.array([smooth, offset + np.arange(chains)[:, None], (2 * tied).round()])
    np.testing.assert_allclose(r_hat(traces), arviz.rhat(traces), rtol=1e-6)
    np.testing.assert_allclose(bulk_ess(traces), arviz.ess(traces), rtol=1e-6)
    np.testing.assert_allclose(mean_error(traces), arviz.mcse(traces), rtol=1e-6)
    if (chains * draws - 1) % 20:  # Otherwise a quantile is one of the draws, and rounding picks its side.
        np.testing.assert_allclose(tail_ess(traces[:2]), arviz.ess(traces[:2], method="tail", prob=(0.05, 0.95)))


def test_constants_stuck_chains_and_tiny_units(rng):
    noise = rng.standard_normal((2, 500))
    traces = np.array([np.full((2, 500), 0.1), np.ones(500) * [[3], [4]], noise, 1e-30 * noise])
    constant, stuck, plain, tiny = np.transpose([r_hat(traces), bulk_ess(traces), mean_error(traces)])
    np.testing.assert_allclose(constant, [np.nan, 1000, 0], atol=1e-15)
    assert stuck[0] == np.inf and stuck[1] < 3
    np.testing.assert_allclose(tiny, plain * [1, 1, 1e-30], rtol=1e-4)
