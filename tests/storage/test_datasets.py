import numpy as np
import pytest
import xarray as xr
import zarr

from daskreg.errors import InputError, StorageError
from daskreg.storage.datasets import open_data


@pytest.fixture
def data(fields):
    return fields[1].to_dataset()


def test_a_glob_is_joined_in_time_order_whatever_the_names(data, tmp_path):
    for name, rows in (("c", slice(20)), ("a", slice(20, 45)), ("b", slice(45, None))):
        data.isel(time=rows).to_netcdf(tmp_path / f"{name}.nc")
    opened = open_data(str(tmp_path / "*.nc"), select=["time=2001:"])
    assert opened.chunks
    xr.testing.assert_identical(opened, data.sel(time=slice("2001", None)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda part: part.assign(temperature=part.temperature.assign_attrs(units="degC")), "different units"),
        (lambda part: part.assign_coords(lat=part.lat + 0.5), "do not tile"),
        (lambda part: part.assign_coords(time=part.indexes["time"].shift(-1, "MS")), "two of them have time=2002-06"),
    ],
)
def test_files_that_disagree_are_refused(data, tmp_path, change, message):
    data.isel(time=slice(30)).to_netcdf(tmp_path / "a.nc")
    change(data.isel(time=slice(30, None))).to_netcdf(tmp_path / "b.nc")
    with pytest.raises(InputError, match=message):
        open_data(str(tmp_path / "*.nc"))


def test_zarrs_default_fill_value_does_not_turn_zeros_into_gaps(tmp_path):
    group = zarr.open_group(tmp_path / "old.zarr", zarr_format=2)
    rain = group.create_array("rain", data=np.array([0.0, 1.0]), fill_value=0)
    rain.attrs["_ARRAY_DIMENSIONS"] = ["time"]
    assert open_data(tmp_path / "old.zarr").rain.values.tolist() == [0, 1]


def test_small_stored_chunks_are_read_together(data, tmp_path):
    data.chunk(time=1, lat=2).to_zarr(tmp_path / "data.zarr", consolidated=False)
    opened = open_data(tmp_path / "data.zarr")
    assert opened.temperature.data.npartitions == 1
    xr.testing.assert_identical(opened, data)


def test_a_stores_variables_come_in_a_fixed_order(data, tmp_path):
    xr.Dataset(dict.fromkeys("fbdaec", data.temperature)).to_zarr(tmp_path / "data.zarr", consolidated=False)
    assert list(open_data(tmp_path / "data.zarr")) == list("abcdef")


def test_what_is_not_data_is_named(tmp_path):
    (tmp_path / "broken.nc").write_bytes(b"not netcdf")
    for name, message in [("broken.nc", "as a NetCDF file"), ("absent.nc", "does not exist"), ("*.h5", "No file")]:
        with pytest.raises(StorageError, match=message):
            open_data(str(tmp_path / name))
