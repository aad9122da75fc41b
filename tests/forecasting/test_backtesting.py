import numpy as np
import pytest
import xarray as xr
from scipy.stats import norm
from sklearn.base import clone

import daskreg as dr
from benchmarks.forecasting import held_out_scores, real_splits
from daskreg.errors import InputError
from tests.forecasting.series import climate, observed

FORECASTER = dr.Forecaster(dr.Ridge(20.0), lags=2, horizon=3)


@pytest.fixture(scope="module")
def data():
    data = climate(240)
    return data.where(data.lat + data.lon > 0)


@pytest.fixture(scope="module")
def result(data):
    return dr.backtest(FORECASTER, data, origins=["1991", "1995-06"], cell_weight="coslat")


def test_scores_are_those_of_separate_fits_to_the_past(data, result):
    parts = []
    for origin, last in (("1991-12", "1995-05"), ("1995-06", "1999-11")):
        fit = clone(FORECASTER).fit(data.sel(time=slice(origin)), cell_weight="coslat")
        made = xr.concat([fit.hindcast(data), *fit.hindcast_interval(data, 0.9)], "part")
        parts.append(made.sel(init=slice(origin, last)))
    forecast, lower, upper = xr.concat(parts, "init")
    truth, weights = observed(data, forecast), np.cos(np.deg2rad(data.lat))

    def mean(values):
        return values.where(truth.notnull()).weighted(weights).mean(["init", "lat", "lon"])

    scores = result.scores.sel(system="forecaster", variable="heat")
    np.testing.assert_allclose(scores.rmse, np.sqrt(mean((forecast - truth) ** 2)))
    np.testing.assert_allclose(scores.mae, mean(abs(forecast - truth)))
    np.testing.assert_allclose(scores.coverage, mean((lower <= truth) & (truth <= upper)))
    by_cell = result.by_cell("rmse").sel(system="forecaster")
    np.testing.assert_allclose(by_cell, np.sqrt(((forecast - truth) ** 2).mean("init")))
    assert by_cell.attrs["units"] == "K" and "units" not in result.by_cell().attrs
    np.testing.assert_array_equal(result.inits, forecast.init)


def test_the_baselines_are_the_textbook_ones(data):
    result = dr.backtest(FORECASTER, data, origins=["1994"])
    anomalies = (data.groupby("time.month") - data[:180].groupby("time.month").mean()).values
    past = anomalies[:180]
    for lead in (1, 2, 3):
        latest, truth = anomalies[179:-lead], anomalies[179 + lead :]
        damping = (past[lead:] * past[:-lead]).mean(0) / past.var(0)
        scores = result.scores.sel(lead=lead, variable="heat")
        errors = [np.sqrt(np.nanmean((weight * latest - truth) ** 2)) for weight in (0, 1, damping)]
        np.testing.assert_allclose(scores.rmse[1:3], errors[:2], rtol=1e-5)
        np.testing.assert_allclose(scores.rmse[3], errors[2], rtol=0.01)
        correlation = np.nansum(latest * truth) / np.sqrt(np.nansum(latest**2) * np.nansum(truth**2))
        np.testing.assert_allclose(scores.acc.sel(system="persistence"), correlation, atol=1e-5)
        z = truth / past.std(0)
        crps = past.std(0) * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5)
        np.testing.assert_allclose(scores.crps.sel(system="climatology"), np.nanmean(crps), rtol=1e-3)


@pytest.mark.parametrize("components", ["auto", 3])
def test_no_fit_sees_anything_after_its_origin(data, components):
    changed = data.where(data.time <= data.time[159], 100 * data[::-1].values)
    changed[170:175] = np.nan
    forecaster = dr.Forecaster(horizon=2, components=components, missing="impute")
    ours, theirs = (dr.backtest(forecaster, source, origins=3).forecasters for source in (data, changed))
    same = [
        a.hindcast_interval(data)[0].equals(b.hindcast_interval(data)[0]) for a, b in zip(ours, theirs, strict=True)
    ]
    assert same == [True, True, False]


def test_the_summary_says_who_won(result):
    table = result.summary().loc["heat"]
    assert table.rmse.idxmin() == table.crps.idxmin() == table.acc.idxmax() == "forecaster"
    gain = 1 - table.rmse.forecaster / table.rmse.drop("forecaster").min()
    assert f"96 forecasts from 1991-12-01 to 1999-11-01, by 2 fits. The RMSE is {gain:.1%} below" in repr(result)
    assert not hasattr(FORECASTER, "fit_")


def test_origins_on_other_axes(data):
    years = data[:60].assign_coords(time=np.arange(1950, 2010))
    assert dr.backtest(FORECASTER, years, origins=2, start="1989").origins.tolist() == [1989, 1999]
    result = dr.backtest(FORECASTER, data.convert_calendar("noleap"), origins=1, start=1995, every=10)
    assert result.origins[0].isoformat()[:7] == "1995-12" and len(result.inits) == 5
    assert dr.backtest(FORECASTER, data.values, origins=[200]).by_cell("mae").shape == (4, 3, 3, 4)
    assert len(dr.backtest(FORECASTER, data, origins=data.time[[150, 200]]).forecasters) == 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"origins": 0}, "origins must be"),
        ({"origins": "1995"}, "list of times"),
        ({"origins": 1995}, r"as in origins=\[1995\]"),
        ({"start": "2050"}, "from 1980-01-01 to before 1999-12-01"),
        ({"start": "soon"}, "not 'soon'"),
        ({"start": "1980-06"}, "start later"),
        ({"level": 90}, "between 0 and 1"),
        ({"every": 0}, "every must be"),
    ],
)
def test_bad_settings(data, settings, message):
    with pytest.raises(InputError, match=message):
        dr.backtest(FORECASTER, data, **settings)


@pytest.mark.parametrize(("name", "most"), [("METEO-UK", 0.585), ("SST", 0.5)])
def test_accuracy_and_coverage_on_real_test_periods(shared_data, name, most):
    data, train, horizon = real_splits(shared_data)[name]
    forecaster = dr.Forecaster(horizon=horizon).fit(data.isel(time=slice(train)))
    error, coverage = held_out_scores(forecaster, data, train)
    assert error <= most and 0.87 <= coverage <= 0.93


@pytest.mark.slow
def test_no_real_series_loses_to_a_baseline(shared_data):
    for path in [*shared_data.glob("*.nc"), *shared_data.glob("*.csv")]:
        data = dr.read_table(path) if path.suffix == ".csv" else xr.load_dataset(path)
        errors = dr.backtest(dr.Forecaster(missing="impute"), data).summary().rmse.unstack()
        assert (errors.forecaster <= 1.01 * errors.drop(columns="forecaster").min(axis=1)).all(), path
