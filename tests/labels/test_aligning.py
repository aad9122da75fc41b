import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from daskreg.errors import InputError
from daskreg.labels.aligning import align_samples


def months(numbers, freq="MS", calendar="standard"):
    """Each value is the number of its own month."""
    return xr.DataArray(
        np.array(numbers), {"time": xr.date_range("2000", periods=24, freq=freq, calendar=calendar)[numbers]}
    )


some_months = st.lists(st.integers(1, 23), unique=True).flatmap(lambda numbers: st.permutations([0, *numbers]))


@given(some_months, some_months, st.sampled_from(["standard", "360_day", "noleap"]))
def test_each_month_meets_itself_whatever_its_stamp(first, second, calendar):
    x, y = align_samples(months(first), months(second, "ME", calendar), "month", ())
    assert x.values.tolist() == [number for number in first if number in second]
    xr.testing.assert_identical(x, y)


def test_overlap_keeps_the_labels_that_both_have():
    x, y = align_samples(months([0, 1, 2]), months([3, 2, 1]).expand_dims(member=2), "overlap", ("member", "time"))
    assert x.values.tolist() == y[0].values.tolist() == [1, 2]


def test_plain_years_meet_dates():
    x, y = align_samples(xr.DataArray([5, 6], {"year": [2001, 2002]}), months([6, 18]), "year", ())
    assert (x.item(), y.item(), y.year.item()) == (5, 18, 2001)


@pytest.mark.parametrize(
    ("y", "align", "message"),
    [
        (months([0, 1], "ME"), "exact", "X has 2000-01-01 .* align='month'"),
        (months([0, 1], "ME"), "overlap", "no label in common"),
        (months([5, 6]), "month", "no month in common: X runs from 2000-01 to 2000-02"),
        (months([0, 1], "D"), "month", "Y has several samples in 2000-01"),
        (months([0, 1, 2]), "position", "X has 2 samples and Y has 3"),
        (xr.DataArray([1, 2], dims="time"), "month", "Y needs dates"),
        (xr.DataArray([1, 2], dims="case"), "position", "Name it with sample_dim"),
        (months([0, 1]), "week", "align must be one of"),
    ],
)
def test_what_cannot_be_paired_is_refused(y, align, message):
    with pytest.raises(InputError, match=message):
        align_samples(months([0, 1]), y, align, ())
