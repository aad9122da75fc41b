import numpy as np
import pytest
import xarray as xr

from daskreg.errors import InputError
from daskreg.labels.selection import select_labels

DATA = xr.Dataset(
    coords={
        "time": xr.date_range("2000-01-01", periods=8, freq="6MS"),
        "day": xr.date_range("2000-02-29", periods=4, freq="12h", calendar="360_day"),
        "lat": np.float32([60.1, 30.1, 0.1, -30.1]),
        "site": ["b", "c", "a"],
        "longitude": np.float32([-170.1, -90.1, 0.1, 90.1, 170.1]),
        "city": ["oxford", "armagh"],
    }
)


@pytest.mark.parametrize(
    ("selection", "positions"),
    [
        ("time=2001:2002", [2, 3, 4, 5]),
        ("time=2003:", [6, 7]),
        ("time=2000-07,2003", [1, 6, 7]),
        ("day=2000-02-30", [2, 3]),
        ("day=2000-02-29T12:00..2000-02-30T00:00", [1, 2]),
        ("lat=0.1:60.1", [0, 1, 2]),
        ("lat=:0.1", [2, 3]),
        ("lat=-30.1", [3]),
        ("site=a,b", [0, 2]),
        ("longitude=120:280", [0, 1, 4]),
        ("longitude=-90.1:0.1", [1, 2]),
        ("longitude=0:360", [0, 1, 2, 3, 4]),
        ("longitude=189.9", [0]),
        ("longitude=0:", [2, 3, 4]),
    ],
)
def test_selections(selection, positions):
    xr.testing.assert_identical(select_labels(DATA, [selection]), DATA.isel({selection.split("=")[0]: positions}))


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ("time=1990", "runs from 2000"),
        ("lat=north", "matches nothing"),
        ("lat=30.1,1", r"lat=1 matches nothing.* nearest label is 0\.1\."),
        ("city=Oxford", r"Did you mean oxford\?"),
        ("longitude=170:-170", "or 170:190 to go east"),
        ("lon=1", "dimensions are"),
        ("x", "looks like"),
    ],
)
def test_a_selection_that_finds_nothing_says_why(selection, message):
    with pytest.raises(InputError, match=message):
        select_labels(DATA, [selection])
