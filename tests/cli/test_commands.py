import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import daskreg as dr
from daskreg.cli.options import parse_setting


@pytest.fixture
def files(fields, tmp_path):
    x, y = fields
    x.to_netcdf(tmp_path / "x.nc")
    y.chunk(time=16).to_zarr(tmp_path / "y.zarr", consolidated=False)
    return fields


@pytest.mark.parametrize("output", ["out.zarr", "out.nc"])
def test_fit_and_predict_equal_the_python_interface(run, files, output):
    x, y = files
    fitted = run("fit x.nc y.zarr -o m --select time=:2003 --y-select lat=-11:40 --rank lat=2 --cell-weight coslat")
    run(f"predict m x.nc --select time=2004: -o {output}")
    expected = dr.HOLRR({"lat": 2}).fit(x[:48], y[:48, 1:], cell_weight="coslat")
    assert tuple(fitted["rank"].values()) == expected.rank_
    written = xr.load_dataset(output).temperature
    xr.testing.assert_allclose(written, expected.predict(x[48:]))
    assert written.units == "K"
    assert run("info m")["ridge"] == pytest.approx(expected.ridge_)
    assert run("score m x.nc y.zarr --select lat=-11:40")["r2"] == pytest.approx(expected.score(x, y[:, 1:]))


@pytest.mark.parametrize(
    ("options", "model"),
    [
        ("--model ridge --ridge 2 --set fit_intercept=false", dr.Ridge(2, fit_intercept=False)),
        ("--model reduced-rank --rank 2 --input-rank 3 --cv 3", dr.ReducedRank(2, input_rank=3, cv=3)),
        ("--model kernel-holrr --gamma 0.1 --set landmarks=20", dr.KernelHOLRR(gamma=0.1, landmarks=20)),
        ("--strategy dual --rank '<=3,2,full'", dr.HOLRR(("<=3", 2, "full"), strategy="dual")),
    ],
)
def test_each_model_is_built_from_its_options(run, files, options, model):
    planned = run(f"plan x.nc y.zarr {options}")
    assert run(f"fit x.nc y.zarr -o m {options}")["strategy"] == planned["strategy"]
    xr.testing.assert_allclose(dr.load("m").predict(files[0]), model.fit(*files).predict(files[0]))


def test_refit_merges_jobs_without_the_data(run, files):
    run("fit x.nc y.zarr -o early --select time=:2001 --ridge 3")
    run("fit x.nc y.zarr -o late --select time=2002: --ridge 3")
    assert run("refit early late -o whole --rank 2,2,2")["samples"] == 60
    xr.testing.assert_allclose(dr.load("whole").coef_, dr.HOLRR((2, 2, 2), 3).fit(*files).coef_)


def test_one_file_may_hold_x_y_and_the_weights(run, fields):
    x, y = fields
    area = y.lat**2
    xr.Dataset({"pressure": x, "temperature": y, "area": area}).to_netcdf("both.nc")
    run("fit both.nc -o m --x-var pressure --y-var temperature --cell-weight area --rank 2,2,2")
    np.testing.assert_allclose(dr.load("m").predict(x), dr.HOLRR((2, 2, 2)).fit(x, y, cell_weight=area).predict(x))


def test_x_is_by_default_what_y_leaves_of_a_file(run, fields):
    xr.merge(fields, combine_attrs="drop_conflicts").to_netcdf("both.nc")
    assert run("fit both.nc -o m --y-var temperature --model ReducedRank")["input_variables"] == ["pressure"]


def test_months_that_are_stamped_differently_are_paired(run, fields):
    x, y = fields
    x[:50].to_netcdf("x.nc")
    y[5:].assign_coords(time=y.time[5:] + np.timedelta64(14, "D")).rename(time="valid_time").to_netcdf("y.nc")
    run("fit x.nc y.nc -o m --align month --rank 2,2,2 --ridge 1")
    expected = dr.HOLRR((2, 2, 2), 1.0).fit(x[5:50], y[5:50])
    xr.testing.assert_allclose(dr.load("m").predict(x), expected.predict(x))
    assert run("score m x.nc y.nc --align month")["r2"] == pytest.approx(expected.score(x[5:50], y[5:50]))


def test_a_series_is_paired_with_its_own_future(run, files):
    lagged = "--x-select time=:2003 --y-select time=2001: --align position"
    run(f"fit y.zarr -o m {lagged} --model ridge --ridge 1")
    y = files[1].to_numpy()
    assert run(f"score m y.zarr {lagged}")["r2"] == pytest.approx(
        dr.Ridge(1.0).fit(y[:48], y[12:]).score(y[:48], y[12:])
    )


def test_later_commands_cut_the_cells_that_were_fitted(run, files):
    x, y = files
    run("fit x.nc y.zarr -o first --x-select site=a,c --select lat=0: --rank 2,2,2 --ridge 1")
    run("refit first -o m")
    expected = dr.HOLRR((2, 2, 2), 1.0).fit(x[:, [0, 2]], y[:, 2:])
    x.rename("msl").to_netcdf("renamed.nc")
    run("predict m renamed.nc --x-var msl -o out.nc")
    xr.testing.assert_allclose(xr.load_dataarray("out.nc"), expected.predict(x[:, [0, 2]]))
    assert run("score m x.nc y.zarr")["r2"] == pytest.approx(expected.score(x[:, [0, 2]], y[:, 2:]))


def test_known_names_keep_their_meaning_in_any_order(run, files):
    x, y = files
    both = xr.Dataset({"a": x, "b": x**2})
    model = dr.Ridge(1.0).fit(both, y)
    model.save("m")
    both.rename(a="c").to_netcdf("renamed.nc")
    run("predict m renamed.nc --x-var b,c -o out.nc")
    xr.testing.assert_allclose(xr.load_dataarray("out.nc"), model.predict(both))
    assert "name as many" in run("predict m renamed.nc --x-var b -o other.nc", fails=True)


def test_a_tables_advice_is_given_as_options_and_other_columns_do_no_harm(run, tmp_path):
    rows = [f"2001-01-{day:02},{day},{day**2},{'trace' if day == 3 else day}" for day in range(1, 21)]
    (tmp_path / "table.csv").write_text("\n".join(["date,a,b,rain", *rows]))
    assert "pass --na-values trace;" in run("info table.csv", fails=True)
    assert run("info table.csv --na-values trace")["labels"] == {"time": "2001-01-01 to 2001-01-20"}
    assert run("fit table.csv --x-var a --y-var b -o m")["samples"] == 20


def test_info_tells_data_from_a_damaged_model(run, files, tmp_path):
    assert run("info y.zarr")["sizes"] == {"time": 60, "lat": 4, "lon": 3}
    dr.Ridge(1.0).fit(*files).save("m")
    (tmp_path / "m/zarr.json").unlink()
    assert "incomplete" in run("info m", fails=True)


@pytest.mark.parametrize("as_json", [True, False])
def test_a_result_shows_no_password(run, files, tmp_path, as_json):
    printed = str(run(f"fit x.nc y.zarr -o memory://me:secret@{tmp_path.name}/m --model ridge", as_json=as_json))
    assert "memory://***@" in printed and "secret" not in printed


def test_text_stays_text_in_a_table(run, fields):
    x, y = fields
    x.assign_coords(site=["=1+1", "b", "c", "d", "e"]).to_netcdf("x.nc")
    y.to_netcdf("y.nc")
    run("fit y.nc x.nc -o m")
    run("predict m y.nc -o out.csv")
    assert pd.read_csv("out.csv").site[0] == "'=1+1"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit x.nc absent.nc -o new", "absent.nc does not exist"),
        ("fit x.nc y.zarr -o new --x-var wind", "no variable 'wind'"),
        ("fit x.nc y.zarr -o new --model lasso", "The models are holrr"),
        ("fit x.nc y.zarr -o new --kernel rbf", "holrr has no setting 'kernel'"),
        ("fit x.nc y.zarr -o new --rank 2,9,2", "from 1 to 4"),
        ("fit x.nc y.zarr -o new --select depth=5", "Cannot select along 'depth'"),
        ("fit x.nc x.nc y.zarr -o new", "quotes around a glob"),
        ("fit x.nc -o new", "--y-var"),
        ("fit x.nc -o new --y-var pressure", "--x-var"),
        ("fit x.nc y.zarr -o new.nc", "should end in .zarr"),
        ("fit x.nc y.zarr -o new --x-select time=2001:", "Use --align overlap to keep"),
        ("fit x.nc y.zarr -o new --scheduler s.json --workers 2", "workers does not apply"),
        ("predict m x.nc -o ./x.nc --overwrite", "also the path of an input"),
        ("predict m '*.nc' -o x.nc --overwrite", "also the path of an input"),
        ("run absent.toml", "Cannot read the job file"),
        ("fit x.nc y.zarr -o m", "--overwrite"),
        ("fit x.nc y.zarr -o y.zarr --overwrite", "left alone"),
        ("predict m x.nc -o y.zarr", "--overwrite"),
        ("predict m x.nc -o out.xls", "must end in"),
        ("predict m y.zarr -o out.nc", "no variable 'pressure'"),
        ("predict m x.nc -o out.nc --interval 0.9", "gives no intervals"),
        ("predict x.nc m -o out.nc", "not a daskreg model"),
    ],
)
def test_a_mistake_gets_one_message(run, files, line, message):
    if " m" in line:
        dr.Ridge(1.0).fit(*files).save("m", moments=False)
    assert message in run(line, fails=True)


@pytest.mark.parametrize(
    ("text", "value"),
    [("8", 8), ("1e-3", 0.001), ("(2, auto)", (2, "auto")), ("2:4", range(2, 5)), ("a=<=3,b=1", {"a": "<=3", "b": 1})],
)
def test_settings_are_parsed(text, value):
    assert parse_setting(text) == value


def test_help_imports_nothing_heavy():
    code = "import sys, daskreg.cli.app; print(sorted({'numpy', 'dask', 'xarray', 'pydantic'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"


def test_precipitation_from_sst_on_a_cluster_and_in_a_new_process(run, shared_data, _two_workers):
    sst, rain = shared_data / "global_sst_monthly.nc", shared_data / "global_precip_monthly.nc"
    run(f"fit {sst} {rain} -o m --select time=:2010 --scheduler {_two_workers.scheduler.address}")
    command = [sys.executable, "-m", "daskreg", "predict", "m", sst, "--select", "time=2011:", "-o", "rain.nc"]
    subprocess.run(command, check=True, capture_output=True)
    predicted, truth = xr.load_dataarray("rain.nc"), xr.load_dataarray(rain).sel(time=slice("2011", None))
    xr.align(predicted, truth, join="exact")
    assert predicted.attrs == truth.attrs
    assert np.square(predicted - truth).mean() < 0.6 * truth.var("time").mean()
