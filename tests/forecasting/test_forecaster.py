import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import daskreg as dr
from daskreg.errors import InputError, TooLargeError
from daskreg.forecasting import tensor_term
from tests.forecasting.series import climate, labeled, observed, red_noise, rmse

FIXED = dr.Ridge(ridge=10.0)


@pytest.fixture(scope="module")
def data():
    return climate(360)


@pytest.fixture(scope="module")
def fitted(data):
    return dr.Forecaster(lags=3, horizon=4).fit(data[:240])


def test_forecasts_are_dated_and_labeled(data, fitted):
    forecast, hindcast = fitted.forecast(data), fitted.hindcast(data)
    assert forecast.dims == ("lead", "lat", "lon") and hindcast.dims == ("init", "lead", "lat", "lon")
    assert (forecast.name, forecast.attrs, forecast.lead.attrs["units"]) == ("heat", {"units": "K"}, "months")
    assert forecast.init == data.time[-1] and list(forecast.lead) == [1, 2, 3, 4]
    np.testing.assert_array_equal(forecast.valid_time, pd.date_range("2010-01-01", periods=4, freq="MS"))
    np.testing.assert_array_equal(hindcast.init, data.time[2:])
    xr.testing.assert_allclose(hindcast.isel(init=-1), forecast)


def test_a_forecast_depends_on_nothing_after_its_origin(data, fitted):
    changed = data.where(data.time <= data.time[300], -data)
    for method in (fitted.hindcast, lambda x: fitted.hindcast_interval(x)[1]):
        before, after = (method(x).sel(init=slice(data.time[300])) for x in (data, changed))
        xr.testing.assert_identical(before, after)


@pytest.mark.parametrize("term", ["seasonal", "trend", "tensor"])
def test_each_term_helps_where_the_data_has_it(data, fitted, term):
    data = data + 0.03 * xr.DataArray(np.arange(360), dims="time")
    errors = [rmse(clone(fitted).set_params(**{term: used}).fit(data[:240]), data, 240) for used in (True, False)]
    assert errors[0] < 0.95 * errors[1]


def test_with_the_other_terms_off_the_cycle_is_least_squares():
    step = np.arange(120)
    data = labeled(np.column_stack([3 + step / 10 + np.sin(np.pi * step / 6), np.where(step % 12 == 4, 7.0, 1.0)]))
    forecaster = dr.Forecaster(horizon=12, persistence=False, tensor=False).fit(data[:108])
    np.testing.assert_allclose(forecaster.forecast(data[:108]), data[108:], atol=0.03)
    assert forecaster.model_ is None and not forecaster.weights_[1:].any()


def test_red_noise_gets_its_closed_form_forecast_and_interval():
    data = labeled(red_noise((4000, 8), 0.8), np.arange(4000))
    forecaster, damping = dr.Forecaster(horizon=3).fit(data), 0.8 ** np.arange(1, 4)[:, None]
    np.testing.assert_allclose(forecaster.forecast(data), damping * data[-1].values, atol=0.15)
    lower, upper = forecaster.hindcast_interval(data, 0.9)
    np.testing.assert_allclose((upper - lower).mean("init") / np.sqrt(1 - damping**2), 2 * 1.645, rtol=0.07)


def test_white_noise_is_not_overfitted():
    data = labeled(red_noise((400, 6, 6), 0.0))
    assert rmse(dr.Forecaster().fit(data[:200]), data, 200) < 1.015


def test_the_model_is_ridge_regression_on_stacked_lags():
    values = red_noise((200, 5)) @ np.triu(np.ones((5, 5)))
    forecaster = dr.Forecaster(FIXED, (1, 3), 2, persistence=False).fit(values)
    scaled = (values - values.mean(0)) / (values - values.mean(0)).std()
    x, y = np.hstack([scaled[2:-2], scaled[:-4]]), np.hstack([scaled[3:-1], scaled[4:]])
    np.testing.assert_allclose(forecaster.model_.coef_.values.reshape(10, 10), Ridge(10.0).fit(x, y).coef_.T, atol=1e-9)
    assert forecaster.hindcast(values).shape == (198, 2, 5) and isinstance(forecaster.forecast(values), np.ndarray)


def test_the_ridge_is_chosen_at_full_rank_and_then_the_ranks(data):
    ridge, holrr = (dr.Forecaster(model, 2, 2).fit(data).model_ for model in (dr.Ridge(), dr.HOLRR()))
    assert holrr.ridge_ == pytest.approx(ridge.ridge_, rel=0.05)
    assert holrr.cv_results_.best_mse.item() <= 1.001 * ridge.cv_results_.best_mse.min()


def test_a_validation_fit_from_moments_is_the_estimators_own(data, monkeypatch):
    forecaster = dr.Forecaster(dr.HOLRR(rank=(3, 2, 2, 3), ridge=5.0, fit_intercept=False), 2, 3)
    expected = forecaster.fit(data).weights_
    monkeypatch.setattr(tensor_term, "_WIDEST_WINDOW", 0)
    xr.testing.assert_allclose(forecaster.fit(data).weights_, expected)


@pytest.mark.parametrize("lazy", [False, True])
def test_lagged_moments_and_windows_give_the_same_model(data, monkeypatch, lazy):
    members = xr.concat([data[:90], climate(90, seed=1)], "member").where(data.lat + data.lon > 0)
    both = members.to_dataset().assign(index=data[:90, 1, 1].drop_vars(["lat", "lon"]) ** 2).drop_isel(time=[40])
    forecaster = dr.Forecaster(dr.HOLRR(ridge=[10, 100, 1000]), lags=(1, 2, 5), horizon=2, targets="heat")
    expected = forecaster.fit(both).forecast(both)
    monkeypatch.setattr(tensor_term, "_FEW_WINDOWS", 3)
    xr.testing.assert_allclose(forecaster.fit(both).forecast(both), expected, atol=1e-6, rtol=0)
    monkeypatch.setattr(tensor_term, "_WIDEST_WINDOW", 0)
    monkeypatch.setattr(tensor_term, "CHUNK_BYTES", 80_000 if lazy else 1 << 30)
    xr.testing.assert_allclose(forecaster.fit(both).forecast(both), expected, atol=1e-6, rtol=0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("components", ["auto", 4])
@pytest.mark.parametrize(
    "model",
    [
        dr.HOLRR(rank=(4, 2, 3, 3), ridge=1.0),
        dr.ReducedRank(),
        dr.Ridge(),
        dr.KernelHOLRR(gamma=0.01),
        dr.TuckerMAP(),
        dr.BayesianTucker(chains=2, warmup=30, draws=30),
    ],
    ids=lambda model: type(model).__name__,
)
def test_every_estimator_forecasts_with_honest_intervals_and_is_stored(data, model, components, tmp_path):
    data = data.where(data.lat + data.lon > 0)
    forecaster = dr.Forecaster(model, 2, 2, components=components).fit(data[:240])
    plain = dr.Forecaster(None, 2, 2, tensor=False).fit(data[:240])
    assert rmse(forecaster, data, 240) < 0.95 * rmse(plain, data, 240)
    assert type(forecaster.model_) is type(model) and not hasattr(model, "regression_")

    lower, upper = forecaster.hindcast_interval(data[238:], 0.9)
    truth = observed(data, lower)
    assert 0.83 < ((lower <= truth) & (truth <= upper)).where(truth.notnull()).mean() < 0.96
    assert (upper.isnull() == data[0].isnull()).all()
    assert (forecaster.fit_.spread.predictive is not None) == isinstance(model, dr.BayesianTucker)
    forecaster.save(tmp_path / "model.zarr")
    loaded = dr.load(tmp_path / "model.zarr")
    xr.testing.assert_identical(loaded.hindcast_interval(data[238:], 0.9)[1], upper)
    assert repr(loaded) == repr(forecaster)


def test_a_large_field_is_seen_through_its_patterns_and_validated_on_some_cells():
    data = climate(300, (40, 40)) * xr.DataArray(np.linspace(1, 4, 40), dims="lat")
    forecaster = dr.Forecaster(lags=2, horizon=2, components=8).fit(data[:200].astype("f4"))
    assert forecaster.describe()["inputs"] == {"lag": 2, "pattern": 8}
    assert rmse(forecaster, data, 200) < 0.9 * rmse(
        clone(forecaster).set_params(tensor=False).fit(data[:200]), data, 200
    )
    lower, upper = forecaster.hindcast_interval(data[198:-2], 0.9)
    truth = observed(data, lower)
    np.testing.assert_allclose(((lower <= truth) & (truth <= upper)).mean(["init", "lead", "lon"]), 0.9, atol=0.05)
    assert forecaster.patterns_.dims == ("component", "lead", "lat", "lon")


def test_ranks_that_name_the_modes_of_a_large_field_are_kept():
    forecaster = dr.Forecaster(dr.HOLRR(rank={"lat": 3, "lon": 2}), 1, 1).fit(climate(80, (12, 14)))
    assert forecaster.model_.rank_[2:] == (3, 2)


def test_an_index_that_leads_the_field_is_used():
    index = red_noise(402, 0.0, seed=5)
    field = labeled(red_noise((400, 12, 12), 0.3) + 2 * index[:-2, None, None])
    data = xr.Dataset({"heat": field, "index": ("time", 1e-4 * index[2:]), "crs": 0})
    forecast = dr.Forecaster(horizon=2, targets="heat").fit(data.isel(time=slice(300))).hindcast(data)
    assert list(forecast) == ["heat"] and forecast.heat.dims == ("init", "lead", "lat", "lon")
    assert ((forecast.heat - observed(field, forecast))[300:] ** 2).mean() < 1.1  # of 5


def test_units_do_not_matter(data):
    both = xr.Dataset({"a": data[:120], "b": climate(120, seed=1).isel(lat=0, drop=True)})
    forecaster, scale = dr.Forecaster(FIXED), xr.Dataset({"a": 1e-6, "b": 1e5})
    expected = forecaster.fit(both).forecast_interval(both)[0]
    xr.testing.assert_allclose(forecaster.fit(both * scale).forecast_interval(both * scale)[0] / scale, expected)


def test_members_share_a_fit_and_never_a_lag():
    # Read as one long series, the jumps between these members would look like persistence lost.
    members = labeled(red_noise((14, 200, 2), 0.9), np.arange(14), ("time", "member", "site")).transpose("member", ...)
    forecaster = dr.Forecaster(FIXED, 1, 1).fit(members)
    forecast = forecaster.forecast(members)
    assert forecast.dims == ("lead", "member", "site") and forecaster.describe()["samples"] == 13 * 200
    np.testing.assert_allclose(forecast[0], 0.9 * members[:, -1], atol=0.2)
    xr.testing.assert_allclose(
        forecaster.forecast(members.isel(member=3, drop=True)), forecast[:, 3].drop_vars("member")
    )


def test_intervals_follow_the_seasons_and_a_skewed_error():
    rain = np.random.default_rng(0).exponential(size=(600, 10)) * np.where(np.arange(600) % 12 < 6, 1, 5)[:, None]
    data = labeled(rain)
    forecaster = dr.Forecaster(horizon=12, tensor=False).fit(data)
    lower, upper = (end.mean("lat") for end in forecaster.forecast_interval(data, 0.9))
    np.testing.assert_allclose(upper[[2, 8]], -np.log(0.05) * np.array([1, 5]), rtol=0.12)
    assert (abs(lower[[2, 8]]) < [0.25, 1]).all()


def test_constant_cells_integers_and_one_series():
    counts = np.random.default_rng(0).poisson(3, (100, 2)).astype(">i2")
    counts[:, 1] = 7
    counts.flags.writeable = False
    for values in (counts, counts[:, 1]):
        forecaster = dr.Forecaster().fit(labeled(values))
        for result in (forecaster.forecast(labeled(values)), *forecaster.forecast_interval(labeled(values))):
            np.testing.assert_allclose(result.values.reshape(6, -1)[:, -1], 7, atol=1e-6)
            assert result.notnull().all()


def test_new_data_may_be_in_another_order(data, fitted):
    other = data.isel(lat=slice(None, None, -1), time=np.random.default_rng(0).permutation(360)).T
    xr.testing.assert_allclose(fitted.forecast(other), fitted.forecast(data))
    assert fitted.forecast(data[-3:], dtype=np.float32).dtype == np.float32


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lags": 0}, "lags must be"),
        ({"lags": (1, 2.5)}, "lags must be"),
        ({"lags": "all"}, "lags must be"),
        ({"lags": 10**9}, "only 360 steps"),
        ({"horizon": 0}, "horizon must be"),
        ({"horizon": 10**9}, "only 360 steps"),
        ({"horizon": 355}, "a fit needs 10"),
        ({"time_dim": "date"}, "no dimension 'date'"),
        ({"member_dim": "run"}, "no dimension 'run'"),
        ({"targets": "rain"}, "one DataArray"),
        ({"seasonal": 1}, "at least 2 steps"),
        ({"trend": "no"}, "trend must be True or False"),
        ({"components": 0}, "components must be"),
        ({"missing": "fill"}, "missing must be"),
        ({"model": Ridge()}, "daskreg estimator"),
        ({"model": dr.HOLRR(rank=(2, 2))}, "needs 4 entries"),
        ({"model": dr.HOLRR(rank={"lat": 9})}, "from 1 to 3"),
        ({"model": dr.HOLRR(ridge=-1)}, "ridge must be"),
    ],
)
def test_bad_settings_are_refused_before_reading(data, settings, message):
    unreadable = data.copy(data=data.chunk().data.map_blocks(lambda block: 1 / 0, meta=np.empty((0, 0, 0))))
    with pytest.raises(InputError, match=message):
        dr.Forecaster(**settings).fit(unreadable)


def test_bad_use_names_its_cause(data, fitted):
    with pytest.raises(NotFittedError):
        dr.Forecaster().forecast(data)
    for call, message in [
        (lambda: fitted.forecast(data[-2:]), "no time in the data has them all"),
        (lambda: fitted.forecast(data[:0]), "no time in the data"),
        (lambda: fitted.forecast(data.values), "fitted to xarray data"),
        (lambda: fitted.forecast(data.drop_vars("time")), "no 'time' coordinate"),
        (lambda: fitted.forecast(data[:, :2]), "different 'lat' labels"),
        (lambda: fitted.forecast_interval(data, 90), "between 0 and 1"),
        (lambda: dr.Forecaster().fit(data.rename(lat="lead")), "Rename it"),
        (lambda: dr.Forecaster().fit(data[:, 0].to_pandas()), "to_xarray"),
        (lambda: dr.Forecaster().fit(data[:, 0, 0].to_pandas()), "to_xarray"),
        (lambda: fitted.forecast(data, dtype=int), "floating-point"),
        (lambda: dr.backtest(data, fitted), "it got a DataArray.$"),
        (lambda: dr.Forecaster(seasonal=12).fit(data.values), "coordinate of time"),
        (lambda: dr.Forecaster().fit(data * np.nan), "no values"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    with pytest.raises(TooLargeError, match="is the limit"):
        dr.Forecaster(components=5000).fit(climate(20, (60, 60)))
