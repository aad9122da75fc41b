"""What `TuckerMAP` and `BayesianTucker` share, tested on the quicker of the two wherever that will do."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from sklearn.base import clone

import daskreg as dr
from daskreg.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
RANK = (2, 3, 2, 2)


def simulate(samples=200, noise=0.5, inputs=(4, 5), outputs=(3, 6), seed=0):
    rng = np.random.default_rng(seed)
    factors = [np.linalg.qr(rng.normal(size=shape)).Q for shape in zip(inputs + outputs, RANK, strict=True)]
    coefficient = np.einsum("abcd,ia,jb,kc,ld->ijkl", 2 * rng.normal(size=RANK), *factors, optimize=True)
    x = 1 + rng.normal(size=(samples + 1000, *inputs))
    y = 10 + np.tensordot(x, coefficient, 2) + noise * rng.normal(size=(len(x), *outputs))
    return x[:samples], y[:samples], x[samples:], y[samples:], coefficient


def inside(bounds, values, axis=None):
    return np.mean((bounds[0] <= values) & (values <= bounds[1]), axis)


def quick_bayes(**settings):
    return dr.BayesianTucker(**{"chains": 2, "warmup": 30, "draws": 60} | settings)


@pytest.mark.parametrize("model", [dr.TuckerMAP(), quick_bayes(warmup=100, draws=100)], ids=["map", "bayes"])
def test_finds_the_rank_and_covers_new_outputs(model):
    x, y, x_new, y_new, coefficient = simulate()
    model.fit(x, y)
    assert model.rank_ == RANK
    assert np.linalg.norm(model.coef_ - coefficient) < 0.06 * np.linalg.norm(coefficient)
    np.testing.assert_allclose(model.predict(x_new), np.tensordot(x_new, model.coef_, 2) + model.intercept_)
    expanded = np.einsum("abcd,ia,jb,kc,ld->ijkl", model.core_, *model.factors_, optimize=True)
    np.testing.assert_allclose(expanded, model.coef_, atol=0.02)
    assert inside(model.predict_interval(x_new, 0.9), y_new) == pytest.approx(0.9, abs=0.015)
    assert inside(model.predict_interval(x_new, noise=False), 10 + np.tensordot(x_new, coefficient, 2)) > 0.88
    assert inside(model.coef_interval(0.95), coefficient) > 0.85


def test_at_full_rank_and_with_many_samples_it_is_least_squares():
    x, y, x_new, *_ = simulate(samples=3000, inputs=(2, 3), outputs=(2, 2))
    model = dr.TuckerMAP("full", noise="iid").fit(x, y)
    np.testing.assert_allclose(model.predict(x_new), dr.Ridge(0.0).fit(x, y).predict(x_new), atol=0.01)


def test_units_do_not_matter():
    x, y, x_new, *_ = simulate()
    plain, scaled = dr.TuckerMAP(RANK).fit(x, y), dr.TuckerMAP(RANK).fit(1e6 * x - 3e6, 1e-7 * y)
    np.testing.assert_allclose(1e7 * scaled.predict(1e6 * x_new - 3e6), plain.predict(x_new), atol=0.005)
    np.testing.assert_allclose(1e7 * scaled.noise_std_, plain.noise_std_, rtol=0.01)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_sweeps_from_x_itself_agree_with_those_from_its_moments(fit_intercept):
    x, y, x_new, *_ = simulate(samples=60, inputs=(8, 10), noise=0.1)
    y, weights = y - 10 * (not fit_intercept), np.linspace(0.5, 2, 60)
    models = [dr.TuckerMAP(RANK, strategy=name, fit_intercept=fit_intercept) for name in ("primal", "dual")]
    primal, dual = (model.fit(x, y, sample_weight=weights).predict(x_new) for model in models)
    np.testing.assert_allclose(dual, primal, atol=0.03)


def test_wide_inputs_are_not_squared_and_large_ones_are_projected():
    def strategy(*shape):
        return dr.plan(dr.BayesianTucker(), da.zeros(shape, chunks=(50, -1, -1)), da.zeros((shape[0], 7))).strategy

    assert [strategy(500, 15, 20), strategy(500, 90, 90), strategy(50_000, 90, 90)] == ["primal", "dual", "projected"]


def test_a_projection_that_keeps_everything_changes_nothing(rng):
    x, y, x_new, *_ = simulate()
    basis = np.linalg.qr(rng.normal(size=(9, 5))).Q
    model = dr.TuckerMAP(RANK, input_rank=(4, 5)).fit(x @ basis.T, y)
    plain = dr.TuckerMAP(RANK).fit(x, y)
    np.testing.assert_allclose(model.predict(x_new @ basis.T), plain.predict(x_new), atol=0.01)
    assert model.factors_[1].shape == (9, 3)
    assert inside(model.coef_interval(), model.coef_) > 0.99


def test_projected_outputs_keep_each_cells_own_noise(monkeypatch):
    monkeypatch.setattr("daskreg.estimators.planning._CROSS_PRODUCT_BUDGET", 20 * 9)
    monkeypatch.setattr("daskreg.estimators.tucker._LARGEST_EXACT", 4)
    noise = np.linspace(0.1, 0.3, 18).reshape(3, 6)
    x, y, x_new, y_new, _ = simulate(noise=noise)
    model = dr.TuckerMAP(RANK).fit(x, y)
    assert model.moments_.outputs is not None
    np.testing.assert_allclose(model.noise_std_, noise, rtol=0.3)
    assert inside(model.predict_interval(x_new), y_new) == pytest.approx(0.95, abs=0.02)
    assert model.sample_predictive(x_new[:2], 3).shape == (3, 2, 3, 6)


def test_intervals_follow_each_cell_and_ignore_masked_and_constant_ones(rng):
    noise = rng.uniform(0.2, 1.0, (3, 6))
    x, y, x_new, y_new, _ = simulate(samples=400, noise=noise)
    y[:, 0, 0], y[:, 1, 1], x[:, 3, 4], x_new[:, 3, 4] = np.nan, 7.0, np.nan, np.nan
    model = dr.TuckerMAP().fit(x, y)
    lower, upper = model.predict_interval(x_new)
    assert np.isnan(lower[:, 0, 0]).all()
    assert (lower[:, 1, 1] == 7).all() and (upper[:, 1, 1] == 7).all()
    ordinary = np.isfinite(y[0]) & (y[0] != 7)
    assert inside((lower, upper), y_new, 0)[ordinary] == pytest.approx(0.95, abs=0.04)
    assert np.array_equal(np.isnan(model.coef_interval()[0]), np.isnan(model.coef_))


def test_correlated_noise_is_estimated_used_and_simulated(rng):
    x, y, x_new, _, coefficient = simulate(noise=0.0)
    covariance = 0.95 ** abs(np.subtract.outer(np.arange(6), np.arange(6)))
    y = y + rng.normal(size=y.shape) @ np.linalg.cholesky(covariance).T
    models = [dr.TuckerMAP(RANK, noise=noise).fit(x, y) for noise in ("iid", "separable", [None, covariance])]
    iid, separable, given = (np.linalg.norm(model.coef_ - coefficient) for model in models)
    assert max(separable, given) < 0.9 * iid
    for model in models[1:]:
        draws = model.sample_predictive(x_new[:1], 4000)[:, 0, 0]
        np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.2)


def test_samples_that_repeat_each_other_count_for_less():
    x, y, x_new, *_ = simulate()
    once, five_times = (dr.TuckerMAP(RANK).fit(x.repeat(n, 0), y.repeat(n, 0)) for n in (1, 5))
    ratio = five_times.predict_std(x_new, noise=False).mean() / once.predict_std(x_new, noise=False).mean()
    assert 0.7 < ratio < 1.2  # Taken as independent, they would give 1 / √5.


@pytest.mark.parametrize("samples", [120, 3000])
def test_intervals_match_the_simulated_outputs(samples, monkeypatch):
    if samples == 120:  # the long way, which must not be left to the processor's rounding
        monkeypatch.setattr("daskreg.maths.bayes.leverage._MOST_FEATURES", 0)
    x, y, x_new, *_ = simulate(samples)
    model = quick_bayes(rank=RANK, draws=400).fit(x, y)
    assert (model.predictive_.leverage is not None) == (samples == 3000)
    quantiles = np.quantile(model.sample_predictive(3 * x_new[:4], 5000), [0.1, 0.9], axis=0)
    np.testing.assert_allclose(quantiles, model.predict_interval(3 * x_new[:4], 0.8), atol=0.08)


def test_gaps_in_y_widen_what_is_known_but_leave_the_noise(rng):
    x, y, x_new, y_new, coefficient = simulate(samples=300)
    y[rng.random(y.shape) < 0.4] = np.nan
    model = dr.TuckerMAP(RANK, missing="impute").fit(x, y)
    assert model.noise_std_.mean() == pytest.approx(0.5, rel=0.04)
    assert inside(model.predict_interval(x_new), y_new) == pytest.approx(0.95, abs=0.015)
    assert inside(model.predict_interval(x_new, noise=False), 10 + np.tensordot(x_new, coefficient, 2)) > 0.89


@pytest.mark.parametrize("model", [dr.TuckerMAP({"lat": 2, "site": "<=3"}), quick_bayes()], ids=["map", "bayes"])
def test_results_are_labeled_and_lazy_after_loading(model, fields, tmp_path):
    x, y = fields
    y = xr.Dataset({"temperature": y, "rain": 1e-4 * y.isel(lon=0, drop=True)})
    clone(model).fit(x.chunk(time=17), y, cell_weight="coslat").save(tmp_path / "model")
    loaded, lazy = dr.load(tmp_path / "model"), x.chunk(time=7)
    model.fit(x.chunk(time=17), y, cell_weight="coslat")
    assert loaded.describe() == model.describe()
    assert loaded.mode_names_ == ("site", "lat", "variable")
    results = [
        (loaded.predict_interval(lazy)[1], model.predict_interval(x)[1], ("time", "lat")),
        (loaded.predict_std(lazy), model.predict_std(x), ("time", "lat")),
        (loaded.sample_predictive(lazy, 3), model.sample_predictive(x, 3), ("draw", "time", "lat")),
        (loaded.coef_interval()[0], model.coef_interval()[0], ("site", "lat")),
    ]
    for found, expected, dims in results:
        assert found.rain.chunks and found.rain.dims == dims
        xr.testing.assert_allclose(found, expected)
    assert loaded.predict_interval(x)[0].temperature.attrs == {"units": "K"}


@pytest.mark.parametrize(("inputs", "outputs"), [((), ()), ((3,), ()), ((), (2, 2)), ((2, 2, 3), (2, 1, 3))])
def test_any_number_of_modes(inputs, outputs, rng):
    x = rng.normal(size=(80, *inputs))
    signal = np.multiply.outer(x.reshape(80, -1).sum(1), np.ones(outputs))
    model = quick_bayes(draws=20).fit(x, signal + 0.01 * rng.normal(size=signal.shape))
    np.testing.assert_allclose(model.predict(x), signal, atol=0.02)
    assert model.coef_interval()[0].shape == inputs + outputs
    assert model.sample_predictive(x, 2).shape == (2, *signal.shape)


def test_data_without_noise_is_fitted_exactly():
    x, y, x_new, y_new, _ = simulate(noise=0.0)
    for model in dr.TuckerMAP(), quick_bayes():
        np.testing.assert_allclose(model.fit(x.astype("f4"), y.astype("f4")).predict(x_new), y_new, atol=0.01)


def test_another_models_moments_give_the_same_fit():
    x, y, x_new, *_ = simulate()
    from_moments = dr.TuckerMAP(RANK).fit_moments(dr.HOLRR().fit(x, y).moments_)
    np.testing.assert_allclose(from_moments.predict(x_new), dr.TuckerMAP(RANK).fit(x, y).predict(x_new), atol=0.01)
    with pytest.raises(InputError, match="lack the Gram"):
        dr.TuckerMAP().fit_moments(dr.Ridge(1.0).fit(x, y).moments_)


@pytest.mark.parametrize("seed", range(3))
def test_below_the_true_rank_neither_rounding_nor_the_seed_picks_the_optimum(seed):
    x, y, x_new, *_ = simulate(seed=seed)
    first, second = (dr.HOLRR().fit(x[half], y[half]).moments_ for half in (slice(90), slice(90, None)))
    merged = dr.TuckerMAP((1, 1, 1, 1), noise="iid", random_state=seed + 1).fit_moments(first.merge(second))
    np.testing.assert_allclose(merged.predict(x_new), dr.TuckerMAP((1, 1, 1, 1), noise="iid").fit(x, y).predict(x_new))


def test_wide_inputs_with_gaps_in_y_are_never_squared(rng):
    x = rng.normal(size=(30, 6000))
    y = np.outer(x[:, :3000].sum(1), np.arange(4.0))
    y[3, 2] = np.nan
    tracemalloc.start()
    dr.TuckerMAP((1, 1), missing="impute").fit(x, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 6000**2 / 3


@pytest.mark.parametrize("noise", [True, False])
def test_bounds_are_the_prediction_and_a_multiple_of_its_spread_over_the_draws(noise):
    x, y, x_new, *_ = simulate(samples=2000)
    model = quick_bayes(rank=RANK).fit(x, y)
    draws = model.predictive_.draws
    effects = [np.tensordot(x_new - x.mean(0), draws.tucker(index).expand(), 2) for index in range(len(draws))]
    std = np.sqrt(np.var(effects, 0, ddof=1) + (noise + 1 / 2000 / model.evidence_weight_) * model.noise_std_**2)
    np.testing.assert_allclose(model.predict_std(x_new, noise=noise), std, rtol=0.01 if noise else 1e-9)
    lower, upper = model.predict_interval(x_new, noise=noise)
    np.testing.assert_allclose((upper + lower) / 2, model.predict(x_new))
    np.testing.assert_allclose((upper - lower) / 2, 1.961 * model.predict_std(x_new, noise=noise), rtol=1e-3)


def test_stated_priors_give_the_conjugate_posterior(rng, tmp_path):
    """With the factors and σ² pinned by their priors, the core's posterior is known in closed form."""
    x = xr.Dataset({"a": ("time", rng.normal(size=6)), "b": ("time", 50 * rng.normal(size=6))})
    y = xr.Dataset({"c": ("time", 9 * rng.normal(size=6)), "d": ("time", rng.normal(size=6))})
    noise, mean, covariance = np.array([[40.0, 3], [3, 1]]), rng.normal(size=(2, 2)), np.eye(4) + 0.5
    pinned = dr.Normal(np.eye(2), 1e-12)
    prior = dr.Prior([pinned, pinned], dr.Normal(mean, covariance), noise_variance=(1e7, 2e7))
    model = dr.BayesianTucker("full", noise=[noise], prior=prior, fit_intercept=False, chains=1, warmup=10, draws=1500)
    model.fit(x, y).save(tmp_path / "model")

    rows, outputs = (data.to_dataarray().values.T for data in (x, y))
    weight = np.linalg.inv(2 * noise)
    spread = np.linalg.inv(np.kron(rows.T @ rows, weight) + np.linalg.inv(covariance))
    centre = spread @ ((rows.T @ outputs @ weight).ravel() + np.linalg.solve(covariance, mean.ravel()))
    bounds = [bound.to_dataarray().values.T.ravel() for bound in dr.load(tmp_path / "model").coef_interval(0.6827)]
    np.testing.assert_allclose((bounds - centre) / spread.diagonal() ** 0.5, [[-1] * 4, [1] * 4], atol=0.15)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rank": (2, 2, 2)}, "needs 4 entries"),
        ({"rank": {"mode_1_in": 5}}, "from 1 to 4"),
        ({"noise": "white"}, "'separable', 'iid'"),
        ({"noise": {"lat": np.eye(3)}}, "not among the modes"),
        ({"noise": [np.ones((3, 3)), None]}, "positive definite"),
        ({"noise": [None, np.ones(5)]}, "6 variances"),
        ({"noise": [None, np.ones(6)], "input_rank": 0.9}, "projection"),
        ({"prior": dr.Prior(core=dr.Normal())}, "rank as a number"),
        ({"prior": dr.Prior({"mode_1": dr.Normal(np.zeros(3))}), "rank": RANK}, r"shape \(3, 2\)"),
        ({"prior": dr.Prior(noise_variance=(0, 1))}, "two positive"),
        ({"prior": "flat"}, "daskreg.Prior"),
        ({"chains": 0}, "chains"),
        ({"random_state": -1}, "random_state"),
    ],
)
def test_bad_settings_are_refused_before_any_data_is_read(settings, message):
    unreadable = da.zeros((20, 4, 5)).map_blocks(lambda _: 1 / 0, dtype=float, meta=np.empty((0, 0, 0)))
    with pytest.raises(InputError, match=message):
        dr.BayesianTucker(**settings).fit(unreadable, np.zeros((20, 3, 6)))


def test_impossible_requests_name_their_cause():
    x, y, *_ = simulate(samples=20)
    with pytest.raises(InputError, match="same in every sample"):
        dr.TuckerMAP().fit(x, 0 * y)
    with pytest.raises(InputError, match="between 0 and 1"):
        dr.TuckerMAP(RANK).fit(x, y).predict_interval(x, 95)
    for method in "predict_interval", "predict_std", "sample_predictive":
        with pytest.raises(ValueError, match="not fitted"):
            getattr(dr.TuckerMAP(), method)(x)


def test_a_long_mode_does_not_inflate_the_rank(rng):
    x = rng.normal(size=(80, 4))
    assert dr.TuckerMAP().fit(x, np.outer(x.sum(1), rng.normal(size=1500)) + rng.normal(size=(80, 1500))).rank_ == (
        1,
        1,
    )


@pytest.mark.parametrize("seed", range(3))
def test_noise_in_a_few_patterns_is_not_fitted_from_wide_inputs(seed):
    """Y has nothing to do with X, but the input factors have enough entries to match its patterns exactly."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(540, 16, 18))
    y = np.tensordot(rng.normal(size=(540, 2)), rng.normal(size=(2, 6, 7)), 1) + 0.05 * rng.normal(size=(540, 6, 7))
    model = dr.TuckerMAP().fit(x[:40], y[:40])
    assert model.evidence_weight_ < 0.2
    assert model.score(x[40:], y[40:]) > -0.2
    assert inside(model.predict_interval(x[40:]), y[40:]) > 0.88
