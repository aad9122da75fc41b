from collections import Counter

import dask
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import daskreg as dr
from daskreg.engine import mapping, segments
from daskreg.errors import InputError, TooLargeError
from daskreg.forecasting import series, windows
from tests.forecasting.series import climate, labeled, red_noise, rmse


def with_gaps(data, share, seed=0):
    return data.where(np.random.default_rng(seed).random(data.shape) > share)


def test_gaps_are_refused_until_missing_says_what_to_do():
    clean = climate()
    data = clean.copy()
    data[7, 1, 2], data[-1, 2, 3] = np.inf, np.nan
    with pytest.raises(InputError, match=r"2 missing .* time=1980-08-01, lat=10.0, lon=20.0.*missing='impute'"):
        dr.Forecaster().fit(data)
    forecaster = dr.Forecaster(dr.Ridge(1.0)).fit(clean)
    with pytest.raises(InputError, match=r"lat=20.0, lon=30.0.*missing='impute'"):
        forecaster.forecast(data)
    assert forecaster.set_params(missing="impute").forecast(data).notnull().all()
    assert dr.Forecaster(dr.Ridge(1.0, missing="drop")).fit(data).describe()["samples"] == 172 - 8 - 1


@pytest.mark.parametrize(("missing", "share"), [("impute", 0.15), ("drop", 0.003)])
def test_gaps_cost_little(missing, share):
    data = climate(400)
    gappy = with_gaps(data, share)
    gappy[: 100 * (missing == "impute"), 0, 0] = np.nan  # a station that opens late
    forecasters = dr.Forecaster(horizon=2).fit(data[:300]), dr.Forecaster(horizon=2, missing=missing).fit(gappy[:300])
    assert rmse(forecasters[1], data, 300) < 1.1 * rmse(forecasters[0], data, 300)


def test_a_gap_in_the_latest_observations_widens_that_cell_alone():
    data = labeled(red_noise((2000, 3), 0.9), np.arange(2000))
    forecaster = dr.Forecaster(horizon=1, tensor=False, missing="impute").fit(data)
    gappy = data.copy()
    gappy[-1, 0], gappy[-3:, 1] = np.nan, np.nan
    np.testing.assert_allclose(forecaster.forecast(gappy)[0], [0.81 * data[-2, 0], 0, 0.9 * data[-1, 2]], atol=0.2)
    lower, upper = forecaster.forecast_interval(gappy, 0.9)
    np.testing.assert_allclose((upper - lower)[0] / 3.29, np.sqrt([1 - 0.9**4, 1, 1 - 0.9**2]), rtol=0.15)
    assert forecaster.forecast(data.drop_isel(time=-2)).notnull().all()


@settings(max_examples=12)
@given(st.integers(1, 50), st.integers(1, 3), st.sampled_from([1, 3, (1, 7)]), st.booleans(), st.booleans())
def test_any_chunking_gives_the_same_forecasts(rows, columns, lags, gaps, members):
    data = xr.concat([climate(70, (3,), seed) for seed in range(2)], "member") if members else climate(70, (3,))
    data = with_gaps(data.drop_isel(time=[30, 31]), 0.1) if gaps else data
    forecaster = dr.Forecaster(dr.Ridge(1.0), lags, 2, missing="impute")
    expected, lazy = forecaster.fit(data).hindcast_interval(data)[0], data.chunk(time=rows, lat=columns)
    with pytest.MonkeyPatch.context() as patch, dask.config.set(scheduler="synchronous"):
        # As many segments as there are chunks, some shorter than a window.
        patch.setattr(segments, "_SMALLEST_SEGMENT", 1)
        patch.setattr(mapping, "CHUNK_BYTES", 500 * rows)
        patch.setattr(series, "_LOADED_VALUES", 0)
        result = forecaster.fit(lazy).hindcast_interval(lazy)[0]
        assert result.chunks is not None
        xr.testing.assert_allclose(result, expected, rtol=0, atol=1e-7)
        scores = [dr.backtest(forecaster, source, origins=1).scores for source in (lazy, data)]
        xr.testing.assert_allclose(*scores, rtol=0, atol=1e-4)


@pytest.mark.parametrize("most", [1, 2, 7])
def test_tiles_of_origins_and_members_give_the_forecasts_of_each_origin_alone(most, monkeypatch):
    data = xr.concat([climate(60, (3,), seed) for seed in range(3)], "member").drop_isel(time=[20, 21])
    data = xr.Dataset({"heat": with_gaps(data, 0.02), "index": data.isel(lat=0, drop=True).chunk(time=9) ** 2})
    forecaster = dr.Forecaster(dr.Ridge(1.0), (1, 2, 5), 2, targets="heat", missing="impute").fit(data)
    monkeypatch.setattr(windows, "_TILE", 0)
    monkeypatch.setattr(windows, "_FEWEST_WINDOWS", most)
    monkeypatch.setattr(mapping, "CHUNK_BYTES", 200 * most)
    for source in (data, data.compute()):
        upper = forecaster.hindcast_interval(source)[1].compute()
        for init in upper.init.values[::9]:
            alone = forecaster.forecast_interval(source.sel(time=slice(init)))[1]
            xr.testing.assert_allclose(upper.sel(init=init), alone, rtol=1e-12)


@pytest.mark.parametrize(("lags", "horizon", "loaded", "passes"), [(1, 1, 0, 2), (12, 12, 0, 2), (3, 6, 400, 1)])
def test_a_fit_reads_at_most_twice_and_a_forecast_only_the_last_chunk(lags, horizon, loaded, passes, monkeypatch):
    monkeypatch.setattr(series, "_LOADED_VALUES", loaded)
    reads = Counter()

    def count(block, block_id=None):
        reads[block_id[0]] += 1
        return block

    data = climate(200, (2,)).chunk(time=20)
    data = data.copy(data=data.data.map_blocks(count, meta=data.data))
    forecaster = dr.Forecaster(dr.Ridge(1.0), lags, horizon).fit(data)
    assert reads == dict.fromkeys(range(10), passes)
    reads.clear()
    forecaster.forecast(data).compute()
    assert reads == {9: 1}


def test_a_store_on_a_cluster(client, tmp_path, monkeypatch):
    monkeypatch.setattr(series, "_LOADED_VALUES", 0)
    data = xr.Dataset({"a": climate(120), "b": climate(120, seed=1)}).astype("f4")
    data.chunk(time=25).to_zarr(tmp_path / "data.zarr", consolidated=False)
    stored, forecaster = xr.open_zarr(tmp_path / "data.zarr", consolidated=False), dr.Forecaster(dr.Ridge(30.0))
    expected = forecaster.fit(data).hindcast(data)
    xr.testing.assert_allclose(forecaster.fit(stored).hindcast(stored), expected, atol=1e-3, rtol=0)
    scores = [dr.backtest(forecaster, source, origins=1).scores.rmse.sortby("variable") for source in (stored, data)]
    xr.testing.assert_allclose(*scores, atol=1e-3)


def test_a_field_too_large_for_the_caller_is_refused_up_front():
    data = xr.DataArray(dask.array.zeros((1000, 500, 500), chunks=(10, -1, -1)), dims=("time", "y", "x"))
    with dask.config.set({"daskreg.memory": "1GB"}), pytest.raises(TooLargeError, match="Coarsen"):
        dr.Forecaster().fit(data)
