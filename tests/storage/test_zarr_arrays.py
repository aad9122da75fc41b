import json

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from zarr.core.buffer.cpu import Buffer

import daskreg as dr
from daskreg.storage import zarr_arrays

DTYPES = ["f8", ">f8", "f4", "f2", "i8", "u1", "?", "U3", "M8[ns]", "M8[s]", "m8[D]"]


@given(arrays.arrays(st.sampled_from(DTYPES), arrays.array_shapes(min_dims=0, min_side=0, max_side=7)), st.booleans())
def test_zarr_reads_what_we_write(array, transposed):
    array = array.T if transposed else array
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zarr_arrays, "_CHUNK_BYTES", 40)
        metadata = zarr_arrays.array_metadata(array, list("abc"[: array.ndim]))
    files = {name: bytes(chunk) for name, chunk in zarr_arrays.chunk_files(array, metadata).items()}
    files["zarr.json"] = json.dumps(metadata).encode()
    store = zarr.storage.MemoryStore({name: Buffer.from_bytes(content) for name, content in files.items()})
    np.testing.assert_array_equal(zarr.open_array(store)[...], array)
    np.testing.assert_array_equal(zarr_arrays.from_files(files), array)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["Montréal", "", "東京"]),
        np.array(["a", "bb", "ccc"], object),
        np.array(["a", None, 3], object),
        np.array([b"a", b"bb", b"\xff"]),
        pd.date_range("2000", periods=3),
        pd.to_timedelta([1, 2, 3], "h"),
        [cftime.Datetime360Day(1, 2, 30, 6, microsecond=day) for day in range(3)],
    ],
)
def test_labels_of_any_kind_come_back(labels, tmp_path):
    values = np.random.default_rng(0).normal(size=(9, 3))
    y = xr.DataArray(values, {"site": labels, "../up/c": ("site", [1, 2, 3])}, ("time", "site"))
    model = dr.Ridge(1.0).fit(y, y, "time")
    model.save(tmp_path / "model")
    xr.testing.assert_identical(dr.load(tmp_path / "model").predict(y), model.predict(y))
    assert xr.open_datatree(tmp_path / "model", engine="zarr")["y_layout.cells.coords.labeled"].sizes["site"] == 3
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
