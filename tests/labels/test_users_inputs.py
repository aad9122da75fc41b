"""Data as users bring it, in memory and in chunks."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import daskreg as dr
from benchmarks.plain import PlainHOLRR
from daskreg.errors import InputError

RANK = (3, 2, 2)


def fit(x, y, *arguments, rank=RANK, **settings):
    return dr.HOLRR(rank, 1.0, **settings).fit(x, y, *arguments)


@pytest.fixture
def expected(fields):
    x, y = fields
    return y.copy(data=PlainHOLRR(RANK).fit(x.values, y.values).predict(x.values))


def assert_same(found, expected):
    xr.testing.assert_allclose(found, expected)
    xr.testing.assert_identical(xr.zeros_like(found), xr.zeros_like(expected))


def test_predictions_are_labeled_like_y_and_lazy_like_x(fields, backed, expected):
    x, y = map(backed, fields)
    predicted = fit(x, y).predict(x)
    assert type(predicted.data) is type(x.data)
    assert_same(predicted, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: y.assign_coords(time=y.time + pd.Timedelta(days=14)), "2000-01-01.*2000-01-15.*assign_coords"),
        (lambda y: y[:-1], "X has 60 and Y 59.*2004-12-01"),
        (lambda y: y.convert_calendar("noleap"), "noleap calendar.*convert_calendar"),
    ],
)
def test_different_sample_labels_are_never_joined(fields, backed, change, message):
    with pytest.raises(InputError, match=message):
        fit(backed(fields[0]), backed(change(fields[1])))


def test_the_same_labels_in_another_order_are_aligned(fields, backed, expected, rng):
    x, y = fields
    assert_same(fit(backed(x), backed(y[rng.permutation(60)])).predict(x), expected)


def test_new_inputs_may_be_transposed_reversed_rounded_and_redated(fields, backed):
    pressure, field = fields
    model = fit(field, pressure, rank=(3, 2))
    later = pd.date_range("2050-01-01", periods=60)
    new = field.T.isel(lat=slice(None, None, -1), lon=[1, 2, 0]).assign_coords(time=later)
    new = new.assign_coords(lat=new.lat.astype("f4"), lon=new.lon.astype("f4"))
    assert_same(model.predict(backed(new)), model.predict(field).assign_coords(time=later))
    assert_same(model.predict(backed(field[3])), model.predict(field)[3])
    with pytest.raises(InputError, match="different 'lat' labels"):
        model.predict(field.assign_coords(lat=field.lat + 0.01))


def test_cells_that_are_always_empty_are_masked(fields, backed):
    x, y = fields
    x[:, 1] = y[:, 0, 0] = np.nan
    predicted = fit(backed(x), backed(y)).predict(backed(x))
    others = np.delete(x.values, 1, 1)
    expected = PlainHOLRR(RANK).fit(others, y.fillna(0).values).predict(others)
    assert_allclose(predicted, np.where(y.isnull(), np.nan, expected))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_scattered_gaps_are_located_or_dropped(fields, backed, bad):
    x, y = fields
    y[14, 2, 1] = y[50, 0, 0] = bad
    with pytest.raises(InputError, match=r"2 missing.*2001-03-01.*lat=10.1, lon=120.3.*temperature.*'drop'.*'impute'"):
        fit(backed(x), backed(y))
    complete = np.delete(np.arange(60), [14, 50])
    assert_same(fit(backed(x), backed(y), missing="drop").predict(x), fit(x[complete], y[complete]).predict(x))


def test_dropping_most_samples_is_pointed_out(fields):
    x, y = fields
    y[:40, 0, 0] = np.nan
    with pytest.warns(UserWarning, match="leaves 20 of 60 samples"):
        dr.HOLRR(RANK, 1.0, missing="drop").fit(x, y)


def test_settings_may_be_arrays(fields, expected):
    assert_allclose(dr.HOLRR(np.array(RANK), np.array(1.0)).fit(*fields).predict(fields[0]), expected)


def test_a_path_is_not_taken_for_data():
    with pytest.raises(InputError, match="X is a path"):
        dr.HOLRR().fit("sst.nc", "rain.nc")


def test_a_gap_in_new_inputs_is_never_filled_silently(fields, backed):
    x, y = fields
    model = fit(x, y)
    x[3, 2] = np.nan
    with pytest.raises(InputError, match="site=c"):
        model.predict(backed(x)).compute()


def test_a_datasets_variables_are_scaled_and_its_bounds_and_text_left_out(fields, backed):
    x, y = fields
    rain = (1e-6 * (y - 280) ** 3).assign_attrs(units="m")
    data = xr.Dataset({"temperature": y, "rain": rain}, attrs={"title": "é"})
    extras = {"time_bnds": (("time", "nv"), np.ones((60, 2))), "crs": 0, "note": ("time", ["a"] * 60)}
    model = fit(x, backed(data.assign(extras)), rank=(3, 2, 2, 1))
    scales = np.sqrt([array.var("time").mean() for array in (y, rain)])
    plain = PlainHOLRR((3, 2, 2, 1)).fit(x.values, np.stack([y, rain], -1) / scales).predict(x.values) * scales
    assert model.variables_["Y"] == ("temperature", "rain")
    assert_same(model.predict(backed(x)), data.copy(data={"temperature": plain[..., 0], "rain": plain[..., 1]}))


def test_surface_and_level_variables_share_a_dataset(fields, backed):
    x, y = fields
    data = xr.Dataset({"surface": y, "aloft": xr.concat([y - 20, 2 * y], pd.Index([850, 500], name="level"))})
    predicted = dr.Ridge(1.0).fit(x, backed(data), "time").predict(backed(x))
    assert_same(predicted, data.map(lambda array: dr.Ridge(1.0).fit(x, array, "time").predict(x)))
    as_inputs = dr.Ridge(1e-6).fit(backed(data), x, "time")
    assert_same(as_inputs.predict(backed(data[["aloft", "surface"]].transpose())), as_inputs.predict(data))


def test_members_and_time_are_samples_together(fields, backed):
    x, y = fields
    members = pd.Index(["r1", "r2"], name="member")
    xs, ys = xr.concat([x, x[::-1].assign_coords(time=x.time)], members), xr.concat([y, y + 1], members)
    with pytest.raises(InputError, match="sample_dim"):
        fit(xs, ys)
    flat = xs.values.reshape(120, 5)
    expected = PlainHOLRR(RANK).fit(flat, ys.values.reshape(120, 4, 3)).predict(flat).reshape(ys.shape)
    assert_same(fit(backed(xs.T), backed(ys), ("member", "time")).predict(backed(xs)), ys.copy(data=expected))


def test_unusual_coordinates_survive_predict_save_and_load(fields, backed, tmp_path):
    x, y = (array.convert_calendar("360_day", align_on="date") for array in fields)
    curvilinear = y.drop_vars(["lat", "lon"]).rename(lat="j", lon="í").rename("température")
    curvilinear = curvilinear.assign_coords(depth=(("j", "í"), np.arange(12.0).reshape(4, 3)), height=2.0)
    for target in (curvilinear, y.stack(point=["lat", "lon"])):
        dr.Ridge(1.0).fit(backed(x), backed(target)).save(tmp_path / "model")
        predicted = dr.load(tmp_path / "model").predict(backed(x))
        xr.testing.assert_identical(xr.zeros_like(predicted), xr.zeros_like(target))


@pytest.mark.parametrize("dtype", ["i2", "u1", "?", ">f8", ">f4", "f2"])
def test_any_real_type_gives_the_result_of_its_float_values(fields, backed, dtype):
    x, y = (abs(20 * (array - array.mean())).round().astype(dtype) for array in fields)
    x.values.flags.writeable = y.values.flags.writeable = False
    expected = fit(x.astype(float), y.astype(float)).predict(x.astype(float))
    assert_allclose(fit(backed(x), backed(y)).predict(backed(x)), expected, atol=1e-3)


def test_predictions_do_not_inherit_packing(fields, tmp_path):
    x, y = fields
    packing = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 280.0, "_FillValue": -32768}
    y.to_netcdf(tmp_path / "y.nc", encoding={"temperature": packing})
    predicted = fit(x, xr.load_dataarray(tmp_path / "y.nc")).predict(x + 100)
    predicted.to_netcdf(tmp_path / "predicted.nc")
    assert abs(predicted - 280).max() > 33
    xr.testing.assert_equal(xr.load_dataarray(tmp_path / "predicted.nc"), predicted)


def test_empty_single_and_unknown_chunks(fields, expected):
    x, y = (array.values for array in fields)
    unknown = da.from_array(x, 25).map_blocks(np.copy, chunks=((np.nan,) * 3, (5,)))
    for lazy in (da.from_array(x, ((0, 30, 0, 30, 0), (2, 3))), da.from_array(x, (1, 5)), unknown):
        assert_allclose(fit(lazy, da.from_array(y, (17, 1, 3))).predict(lazy), expected)


def test_a_data_frames_columns_are_matched_by_name(fields, expected):
    table = fields[0].to_pandas()
    assert_allclose(fit(table, fields[1].values).predict(table[list("edcba")]), expected)
