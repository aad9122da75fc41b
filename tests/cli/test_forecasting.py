import numpy as np
import pandas as pd
import pytest
import xarray as xr

import daskreg as dr
from tests.forecasting.series import climate

FIXED = "--model ridge --ridge 10 --lags 1,2,12 --horizon 2"


@pytest.fixture
def data(run):
    data = climate(96).to_dataset().assign(area=lambda data: 1 + data.lat + 0 * data.lon)
    data.to_netcdf("heat.nc")
    return data.set_coords("area").heat


def expected(data):
    return dr.Forecaster(dr.Ridge(10), (1, 2, 12), 2).fit(data)


def test_forecast_writes_saves_and_loads(run, data, tmp_path):
    facts = run(f"forecast heat.nc {FIXED} -o out.nc --interval 0.9 --save model.zarr --plot fan.svg")
    written = xr.load_dataset("out.nc", decode_timedelta=False)
    np.testing.assert_allclose(written.heat, expected(data).forecast(data))
    np.testing.assert_allclose(written.heat_upper, expected(data).forecast_interval(data, 0.9)[1])
    assert str(written.valid_time[0].values)[:10] == "1988-01-01" and facts["lags"] == [1, 2, 12]
    assert "<svg" in (tmp_path / "fan.svg").read_text() and run("info model.zarr")["horizon"] == 2

    run("forecast heat.nc --load model.zarr --hindcast -o past.zarr --select time=1980:1985")
    past = xr.open_zarr("past.zarr", decode_timedelta=False, consolidated=False)
    np.testing.assert_allclose(past.heat, expected(data).hindcast(data[:72]))
    assert "exists" in run("forecast heat.nc -o out.nc", fails=True)
    assert "--horizon would need a new fit" in run("forecast heat.nc --load model.zarr --horizon 3", fails=True)


def test_a_saved_forecaster_cuts_the_same_cells_and_no_output_harms_an_input(run, data):
    first = run(f"forecast heat.nc {FIXED} --select lat=0:10 --save model.zarr")
    assert run("forecast heat.nc --load model.zarr")["forecast"] == first["forecast"]
    assert "--cell-weight would need" in run("forecast heat.nc --load model.zarr --cell-weight area", fails=True)
    assert "end in .zarr" in run("forecast heat.nc --save model.nc", fails=True)
    assert "heat.nc" in run("forecast heat.nc --save heat.nc/model.zarr", fails=True)
    for command in ("forecast", "backtest"):
        assert "path of an input" in run(f"{command} heat.nc -o heat.nc --overwrite", fails=True)


def test_forecast_of_a_table_with_gaps(run, data):
    table = data[:, 0].drop_vars(["lat", "area"]).assign_coords(lon=list("abcd")).rename(lon="station").to_dataframe()
    table.iloc[:-1].to_csv("stations.csv", sep=";", decimal=",")
    assert "--missing impute" in run("forecast stations.csv", fails=True)
    rows = pd.DataFrame(run(f"forecast stations.csv {FIXED} --missing impute --no-trend")["forecast"])
    assert list(rows) == ["lead", "station", "valid_time", "heat"] and len(rows) == 8 and rows.heat.notna().all()
    assert "1988-02-01" in run(f"forecast stations.csv {FIXED} --missing impute", as_json=False)


def test_backtest_prints_scores_and_writes_a_report(run, data, tmp_path):
    facts = run(f"backtest heat.nc {FIXED} --origins 2 --start 1984 --cell-weight area -o scores.csv --report r.html")
    result = dr.backtest(expected(data), data, origins=2, start="1984", cell_weight="area")
    np.testing.assert_allclose([row["rmse"] for row in facts["scores"]], result.summary().rmse)
    assert len(pd.read_csv("scores.csv")) == 8 and result.headline() in (tmp_path / "r.html").read_text()
    assert "must end in .html" in run("backtest heat.nc --report r.pdf", fails=True)


@pytest.mark.slow
def test_the_demo_ends_with_a_forecast_and_its_report(run, tmp_path):
    facts = run("demo --workers 0")
    forecast = xr.load_dataset(facts["forecast"], decode_timedelta=False)
    assert (forecast.temperature_lower < forecast.temperature).all() and forecast.sizes["lead"] == 6
    assert "below that of the best baseline" in facts["backtest"] in (tmp_path / facts["report"]).read_text()
