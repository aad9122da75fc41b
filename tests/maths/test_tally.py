import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from daskreg.maths.grams import Modes
from daskreg.maths.tally import Batch, merge_tallies, tally_batches

cuts = st.lists(st.integers(1, 29), max_size=6, unique=True).map(sorted)
MODES = Modes((3, 4), axes=(0, 1), full=True)


def in_pieces(x, y, weights, edges):
    """Reduce two batches at a time, then merge."""
    batches = [Batch(x[rows], y[rows], rows, weights[rows]) for rows in np.split(np.arange(len(x)), edges)]
    return merge_tallies([tally_batches(batches[start : start + 2], MODES) for start in range(0, len(batches), 2)])


def assert_moments_of(moments, x, y, weights):
    dx, dy = (np.sqrt(weights)[:, None] * (a - np.average(a, 0, weights)) for a in (x, y))
    tensor = dy.reshape(-1, 3, 4)
    assert moments.count == len(x)
    for found, expected in [
        (moments.y_mean, np.average(y, 0, weights)),
        (moments.sxx, dx.T @ dx),
        (moments.sxy, dx.T @ dy),
        (moments.syy, dy.T @ dy),
        (moments.y_squares, (dy**2).sum(0)),
        (moments.grams[0][0], np.einsum("nab,ncb->ac", tensor, tensor)),
        (moments.grams[1][0], np.einsum("nab,nac->bc", tensor, tensor)),
    ]:
        np.testing.assert_allclose(found, expected, atol=1e-7)


@given(cuts, st.integers(0, 99))
def test_any_split_merges_to_the_moments_of_the_whole(edges, seed):
    rng = np.random.default_rng(seed)
    x, y, weights = 1e5 + rng.normal(size=(30, 2)), rng.normal(size=(30, 12)) - 1e4, rng.uniform(0.1, 2, 30)
    assert_moments_of(in_pieces(x, y, weights, edges).folds[0], x, y, weights)


@given(cuts, st.integers(0, 29), st.integers(1, 12))
def test_a_mask_is_told_from_a_run_of_gaps_in_one_pass(edges, start, length):
    rng = np.random.default_rng(0)
    x, y, weights = rng.normal(size=(30, 2)), rng.normal(size=(30, 12)), np.ones(30)
    y[:, 7] = y[start : start + length, 2] = np.nan
    tally, complete = in_pieces(x, y, weights, edges), np.isfinite(y[:, 2])
    assert np.flatnonzero(tally.y_gaps.mask).tolist() == [7]
    assert (tally.y_gaps.scattered.sum(), tally.y_gaps.first[2]) == ((~complete).sum(), start)
    assert_moments_of(tally.folds[0], x[complete], np.nan_to_num(y[complete]), weights[complete])


@given(st.sampled_from([0, 1, 20, 1e4]), st.sampled_from(["f4", "f8"]), st.booleans(), st.integers(0, 99))
def test_anomalies_and_offset_values_are_as_accurate(offset, dtype, late_gap, seed):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(size=(6000, 2)).astype(dtype), (offset + rng.normal(size=(6000, 12))).astype(dtype)
    y[:, 5] = offset
    y[-1, 3] = np.inf if late_gap else y[-1, 3]
    before, used = y.copy(), slice(6000 - late_gap)
    batches = [Batch(x[rows], y[rows], rows) for rows in np.split(np.arange(6000), 2)]
    found = tally_batches(batches, MODES).folds[0]
    dx, dy = (a[used].astype(float) - a[used].astype(float).mean(0) for a in (x, y))
    tolerance = 6000 * (2e-5 if dtype == "f4" else 1e-12)
    np.testing.assert_allclose(found.sxy, dx.T @ dy, rtol=0, atol=tolerance)
    np.testing.assert_allclose(found.y_squares, (dy**2).sum(0), rtol=0, atol=tolerance)
    assert (found.count, found.y_squares[5], found.y_mean[5]) == (len(dy), 0, offset)
    np.testing.assert_array_equal(y, before)
