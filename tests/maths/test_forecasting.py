import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import quad
from scipy.optimize import nnls

from daskreg.maths.blending import blend, nonnegative_minimum, shrunk_weight
from daskreg.maths.cycle import Cycle, CycleMoments, fit_cycle
from daskreg.maths.grams import Modes, mode_gram
from daskreg.maths.lagged import (
    Pairs,
    Window,
    complete_origins,
    regression_moments,
    squared_changes,
    take_rows,
    window_products,
)
from daskreg.maths.patterns import leading_patterns
from daskreg.maths.persistence import autoregression
from daskreg.maths.scores import ErrorShape, crps

windows = st.builds(Window, st.sets(st.integers(1, 7), min_size=1).map(sorted).map(tuple), st.integers(1, 4))
steps_with_gaps = st.sets(st.integers(0, 59), max_size=4).map(lambda absent: np.setdiff1d(np.arange(60), list(absent)))


@given(windows, steps_with_gaps, st.integers(1, 3))
def test_lagged_moments_equal_those_of_stacked_windows(window, steps, members):
    random = np.random.default_rng(0)
    series, origins = random.normal(2, size=(len(steps), members, 6)), complete_origins(steps, window.offsets)
    assume(len(origins))
    at = dict(zip(steps, series, strict=True))
    x, y = (
        np.vstack([np.hstack([at[step + offset] for offset in offsets]) for step in steps[origins]])
        for offsets in (window.inputs, window.leads)
    )
    known, modes = random.normal(size=(x.shape[1], y.shape[1])), Modes((window.horizon, 2, 3), (0, 1, 2), full=True)
    moments = regression_moments(*window_products(series, steps, origins, window.offsets), len(x), known, modes)
    y -= x @ known
    np.testing.assert_allclose(np.r_[moments.x_mean, moments.y_mean], np.r_[x.mean(0), y.mean(0)], atol=1e-10)
    x, y = x - x.mean(0), y - y.mean(0)
    for found, expected in (moments.sxx, x.T @ x), (moments.sxy, x.T @ y), (moments.syy, y.T @ y):
        np.testing.assert_allclose(found, expected, atol=1e-8)
    for axis, gram in moments.grams.items():
        np.testing.assert_allclose(gram[0], mode_gram(y.reshape(-1, *modes.shape), axis + 1), atol=1e-7)


@given(windows, steps_with_gaps)
def test_squared_changes_pair_by_step_and_skip_gaps(window, steps):
    series = np.random.default_rng(0).normal(size=(len(steps), 2, 3))
    series[series > 1.5] = np.nan
    dense = np.full((60, 2, 3), np.nan)
    dense[steps] = series
    found = squared_changes(series, Pairs.at(steps, window.distances), gaps=True)
    for index, distance in enumerate(window.distances):
        change = dense[distance:] - dense[:-distance] if distance else dense
        np.testing.assert_allclose(found[:, index], [np.nansum(change**2, (0, 1)), np.isfinite(change).sum((0, 1))])


@given(st.integers(1, 99), st.floats(0, 0.3), st.sampled_from([(), (12,), (7.3, 30)]))
def test_the_cycle_of_merged_moments_is_least_squares_on_each_cells_own_rows(cut, share, periods):
    random, cycle = np.random.default_rng(0), Cycle(periods)
    design, values = cycle.design(np.arange(100)), random.normal(300, size=(100, 5))
    values[:, 2:][random.random((100, 3)) < share], values[:, 1] = np.nan, np.nan
    moments = CycleMoments.of(design[:cut], values[:cut]) + CycleMoments.of(design[cut:], values[cut:])
    found = fit_cycle(cycle, moments, np.array([[1.0, *[1e-14] * len(periods)]]), np.zeros(5, int))
    assert np.isnan(found[:, 1]).all()
    for cell in (0, 2, 3, 4):
        seen = np.isfinite(values[:, cell])
        expected = design[seen] @ np.linalg.lstsq(design[seen], values[seen, cell])[0]
        # A record shorter than the longest has its trend shrunk a little.
        np.testing.assert_allclose(design[seen] @ found[:, cell], expected, atol=1e-8 if seen.all() else 0.02)


@given(st.integers(-3, 3), st.integers(-3, 3), st.integers(1, 4), st.integers(1, 3), st.booleans())
def test_rows_are_taken_as_by_indexing_and_evenly_spaced_ones_are_not_copied(down, across, count, width, uneven):
    values, rows = np.arange(80.0).reshape(40, 2), 20 + down * np.arange(count)[:, None] + across * np.arange(width)
    rows[-1, -1] += uneven
    np.testing.assert_array_equal(take_rows(values, rows), values[rows])
    assert uneven or np.shares_memory(take_rows(values, rows), values)


def test_the_design_holds_the_harmonics_of_each_period_once():
    steps = np.arange(10**6, 10**6 + 50)
    angle = 2 * np.pi * steps / 4
    expected = [steps**0, steps / 1000, np.cos(angle), np.sin(angle), np.cos(2 * angle)]
    np.testing.assert_allclose(Cycle((4, 2)).design(steps).T, expected, atol=1e-8)


@pytest.mark.parametrize("shape", [(40, 300), (300, 40), (400, 300)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_patterns_are_the_leading_singular_vectors(rng, shape, dtype):
    sample = rng.normal(size=(shape[0], 3)) * [9, 5, 2] @ rng.normal(size=(3, shape[1])) + rng.normal(size=shape)
    patterns = leading_patterns(sample.astype(dtype), 3)
    np.testing.assert_allclose(abs(np.linalg.svd(sample).Vh[:3] @ patterns), np.eye(3), atol=1e-3)
    assert leading_patterns(np.zeros(shape, dtype), 3).shape == (shape[1], 1)


@given(st.integers(0, 1000), st.integers(1, 4))
def test_nonnegative_weights_are_scipys(seed, count):
    random = np.random.default_rng(seed)
    x, y = random.normal(size=(5, 8, count)), random.normal(size=(5, 8))
    found = nonnegative_minimum(x.mT @ x, np.vecdot(x.mT, y[:, None]))
    np.testing.assert_allclose(found, [nnls(*problem)[0] for problem in zip(x, y, strict=True)], atol=1e-9)


def test_autoregression_recovers_a_second_order_process():
    first, second, window = 1.2, -0.5, Window((1, 2), 2)
    correlation = [1, first / (1 - second)]
    for _ in range(2):
        correlation.append(first * correlation[-1] + second * correlation[-2])
    weights = autoregression(window, np.array(correlation)[:, None], np.array([1e12]))[..., 0]
    np.testing.assert_allclose(weights, [[first, first**2 + second], [second, first * second]], atol=1e-4)


def test_blending_follows_strong_evidence_and_otherwise_the_prior(rng):
    def weights(noise):
        terms = rng.normal(size=(12, 2, 200))
        values = np.concatenate([terms, (0.9 * terms[:, :1] - terms[:, 1:] + noise * rng.normal(size=(12, 1, 200)))], 1)
        return blend((values @ values.mT)[..., None, None], np.array([0.5, 0.5])).ravel()

    np.testing.assert_allclose(weights(0.01), [0.9, 0], atol=0.05)
    np.testing.assert_allclose(weights(1000), [0.5, 0.5], atol=0.05)


@pytest.mark.parametrize(
    ("best", "expected"), [([0.6] * 4, 0.6), ([3] * 4, 1), ([6, 0, 6, 0], 0.75), ([-1] * 4, 0), ([2, -1, 2, -1], 0.125)]
)
def test_a_lone_weight_shrinks_as_the_stretches_disagree(best, expected):
    assert shrunk_weight(*[(weight - np.array(best)) ** 2 for weight in (0, 0.5, 1)]) == pytest.approx(expected)


@pytest.mark.parametrize("error", [-9.0, -0.7, 0.0, 2.5])
def test_crps_and_quantiles_of_a_skewed_sample(rng, error):
    law = stats.gamma(3, loc=-3)
    shape = ErrorShape.of(law.rvs(100_000, rng))
    np.testing.assert_allclose(shape.quantile(np.array([0.05, 0.5, 0.95])), law.ppf([0.05, 0.5, 0.95]), atol=0.04)
    below, above = quad(lambda x: law.cdf(x / 2) ** 2, -20, error), quad(lambda x: law.sf(x / 2) ** 2, error, 60)
    [found] = crps(np.array([error]), 2.0, shape.crps_table()[None], 0)
    assert found == pytest.approx(below[0] + above[0], rel=0.01)
