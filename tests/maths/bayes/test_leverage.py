import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daskreg.maths.bayes.leverage import StdSeries


@given(st.floats(0, 4), st.integers(0, 99))
def test_the_series_is_the_root_at_any_leverage(decades, seed):
    rng, leverages = np.random.default_rng(seed), np.append(0, np.geomspace(1e-6, 1e9, 50))
    rest = np.append(10 ** rng.uniform(-20, 20, 40), [0, np.nan])
    levels = rest * 10 ** rng.uniform(-decades, 0, len(rest))
    series = StdSeries.of(levels, rest)
    expected = np.sqrt(rest + np.outer(leverages, levels))
    np.testing.assert_allclose(series.terms(leverages) @ series.weights, expected, rtol=3e-3)
