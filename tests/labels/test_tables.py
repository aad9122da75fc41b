import gzip
import unicodedata

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import daskreg as dr
from daskreg.errors import InputError, StorageError, TooLargeError

LONG = """station,date,heat,rain,checked
Oslo,2021-01-12,-1.5,1200.25,yes
Évora,2021-01-12,11.25,,no
Oslo,2021-01-13,0.5,3,yes
Évora,2021-01-13,12,0.5,yes
Oslo,2021-01-14,2.75,0,no
"""
EXPECTED = xr.Dataset(
    {
        "heat": (("time", "station"), [[-1.5, 11.25], [0.5, 12], [2.75, np.nan]]),
        "rain": (("time", "station"), [[1200.25, np.nan], [3, 0.5], [0, np.nan]]),
    },
    {"time": pd.date_range("2021-01-12", periods=3), "station": ["Oslo", "Évora"]},
)
HEADER, *ROWS = LONG.splitlines(keepends=True)


def dated(form):
    text = LONG
    for day in EXPECTED.indexes["time"]:
        text = text.replace(day.strftime("%Y-%m-%d"), day.strftime(form))
    return text


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return dr.read_table(tmp_path / name, **settings)

    return read


SAME = {
    "plain": LONG,
    "semicolons and decimal commas": LONG.replace(",", ";").replace(".", ",").replace("1200,", "1.200,"),
    "tabs": LONG.replace(",", "\t"),
    "bars and spaces": LONG.replace(",", " | "),
    "byte-order mark and CRLF": "\ufeff" + LONG.replace("\n", "\r\n"),
    "title rows": 'Daily "weather\nSource:,our own\n\n' + LONG,
    "empty rows": LONG.replace("\n", "\n\n,,,,\n"),
    "joined files": LONG + LONG,
    "any order": HEADER + "".join(ROWS[::-1]),
    "markers": LONG.replace(",,", ",N/A,"),
    "thousands": LONG.replace("1200.25", '"1,200.25"'),
    "typographic digits": LONG.replace("-1.5", "−１.5"),
    "decomposed accent": LONG.replace("Évora", unicodedata.normalize("NFD", "Évora"), 1),
    "row numbers": "," + HEADER + "".join(f"{number},{row}" for number, row in enumerate(ROWS)),
    **{
        form: dated(form) for form in ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y%m%d", "%d %b %Y", "%Y-%m-%dT01:00+01:00"]
    },
    "date parts": dated("%Y,%m,%d").replace("date", "Year,Month,Day"),
    "named months": dated("%Y,%B,%d").replace("date", "Year,Month,Day"),
    "short names of date parts": dated("%Y,%m,%d").replace("date", "yyyy,mm,dd"),
}


@pytest.mark.parametrize("name", SAME)
def test_tables_as_people_save_them(read, name):
    xr.testing.assert_equal(read(SAME[name]), EXPECTED)


AMBIGUOUS = dated("%d/%m/%Y").replace("13/01", "11/01").replace("14/01", "10/01")
REFUSED = {
    "order of day and month cannot be told: line 2 has '12/01/2021'": AMBIGUOUS,
    "The year and the order": dated("%d/%m/%y"),
    "line 4 has 'trace' in column 'rain'": LONG.replace(",3,", ",trace,"),
    r"line 2 has '\(1.5\)' in column 'a'": "date,a,b\n2020-01-01,(1.5),1\n2020-01-02,(2.5),2\n",
    "line 2 has '1.5 mm'": "date,a,b\n2020-01-01,1.5 mm,1\n2020-01-02,2 mm,2\n",
    "decimal mark ',': line 2 has '1020.6'": "date;a;b;c\n2020-01-01;1,5;2,5;1020.6\n",
    "could separate decimals or thousands": "date;a\n2020-01-01;1,234\n2020-01-02;5\n",
    "Line 4 has -9999 in column 'heat', which looks like a code": LONG.replace("0.5,3", "-9999,3"),
    "Line 7 repeats time=2021-01-14.*, station=Oslo": LONG + "Oslo,2021-01-14,9,9,no\n",
    "spelled in two ways: line 2 has 'Oslo'.* line 6 has 'OSLO'": LONG.replace("Oslo,2021-01-14", "OSLO,2021-01-14"),
    "no readable time: line 7 has nothing in column 'date'": LONG + "Total,,25,1203.75,\n",
    "no readable time: line 4 has '2021-02-30'": LONG.replace("2021-01-13", "2021-02-30", 1),
    "the column 'heat' twice": LONG.replace("rain", "heat"),
    "no column of dates": "day,a\n44256,1.5\n44257,2.5\n",
    "Line 3 has 100 in column 'hour'": "date,hour,a\n2020-01-01,0,1.5\n2020-01-01,100,2.5\n",
    "no numeric column": "date,a\n2020-01-01,x\n",
    "no rows of values": HEADER,
    "no header": "".join(ROWS),
    "not utf-8-sig text. Give its encoding": LONG.encode("cp1252"),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_read_cleanly_is_named(read, message):
    with pytest.raises(InputError, match=message):
        read(REFUSED[message])


def test_options_settle_what_is_ambiguous(read):
    assert read(AMBIGUOUS, date_format="%m/%d/%Y").indexes["time"].month.tolist() == [10, 11, 12]
    assert read("date;a\n2020-01-01;1,234\n", decimal=",").a.item() == 1.234
    assert read(LONG.replace("0.5,3", "-9999.0,trace"), na_values=[-9999, "trace"]).isel(time=1, station=0).count() == 0
    xr.testing.assert_equal(read(LONG.encode("utf-16"), encoding="utf-16", variables="rain"), EXPECTED[["rain"]])
    assert read("step,a\n3,1.5\n4,2.5\n", time_column="step").time.values.tolist() == [3, 4]
    with pytest.raises(InputError, match="no column 'site'"):
        read(LONG, keys="site")


def test_other_layouts(read):
    wide = read(EXPECTED.heat.to_pandas().to_csv(), columns="station")
    xr.testing.assert_equal(wide["value"], EXPECTED.heat)
    tidy = EXPECTED.to_dataarray().to_series().dropna().rename("value").to_csv()
    xr.testing.assert_equal(read(tidy), EXPECTED)
    placed = read("id,year,lat,a\n007,2001,50.5,1\n012,2001,60.5,2\n007,2002,50.5,3\n012,2002,60.5,4\n")
    assert list(placed) == ["a"] and placed.id.values.tolist() == ["007", "012"] and placed.lat.dims == ("id",)
    assert read("date,clock,a\n2020-01-01,09:30,1\n2020-01-01,10:30,2\n").indexes["time"].hour.tolist() == [9, 10]


def test_one_marker_needs_no_list(read):
    assert np.isnan(read("date,a\n2020-01-01,trace\n2020-01-02,1\n", na_values="trace").a[0])
    assert np.isnan(read("date,a\n2020-01-01,-999\n2020-01-02,1\n", na_values=-999).a[0])


def test_a_measurement_is_not_taken_for_the_time(read):
    data = read("site,year,yearly_rain\na,2001,1200\nb,2001,1350\na,2002,2100\nb,2002,1800\n")
    assert data.time.values.tolist() == [2001, 2002] and data.yearly_rain.sel(site="b").values.tolist() == [1350, 1800]
    assert read("obs_year,a\n2001,1.5\n2002,2.5\n").time.values.tolist() == [2001, 2002]


def test_hours_and_minutes_join_the_date(read):
    times = read("date,hour,minute,a\n2020-01-01,9,0,1\n2020-01-01,9,30,2\n").indexes["time"]
    assert times.strftime("%H:%M").tolist() == ["09:00", "09:30"]


def test_codes_and_positions_are_coordinates_whichever_variables_are_read(read):
    rows = [f"{name},{code},{code / 2},{year},1.5,x" for name, code in (("a", 7), ("b", 9)) for year in (2001, 2002)]
    text = "\n".join(["station,wmo_id,lat,year,heat,note", *rows])
    for data in (read(text), read(text, variables="heat")):
        assert list(data) == ["heat"] and data.wmo_id.values.tolist() == [7, 9] and data.lat.dims == ("station",)
    assert list(read(text.partition("\nb")[0])) == ["heat"]


def test_a_grid_comes_back_from_its_table(read, fields):
    field = fields[1].assign_coords(lon=[-5, 5, 100])
    xr.testing.assert_allclose(read(field.to_dataframe().to_csv()).temperature, field)


def test_variables_are_picked_from_a_column_of_their_names(read):
    tidy = EXPECTED.to_dataarray().to_series().dropna().rename("value").to_csv()
    xr.testing.assert_equal(read(tidy, variables="rain"), EXPECTED[["rain"]])


def test_a_table_too_sparse_for_a_grid_is_refused(read):
    rows = np.arange(30_000)
    frame = pd.DataFrame({"date": pd.to_datetime(rows, unit="s"), "station": rows, "a": 0.5})
    with pytest.raises(TooLargeError, match="30,000 rows span a grid"):
        read(frame.to_csv(index=False), keys="station")


def test_other_containers(read, tmp_path):
    xr.testing.assert_equal(read(gzip.compress(LONG.encode()), "table.csv.gz"), EXPECTED)
    with pytest.raises(StorageError, match="absent"):
        dr.read_table(tmp_path / "absent.csv")
    pytest.importorskip("pyarrow")
    for frame in (EXPECTED.to_dataframe(), EXPECTED.to_dataframe().reset_index()):
        xr.testing.assert_equal(read(frame.to_parquet(), "table.parquet"), EXPECTED)


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=8), st.sampled_from([",.", ";,", "\t.", "\t,"]))
def test_numbers_survive_a_round_trip(tmp_path_factory, values, marks):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    frame = pd.DataFrame({"date": pd.date_range("2020", periods=len(values)), "a": values, "b": 0.5})
    frame.to_csv(path, sep=marks[0], decimal=marks[1], index=False)
    np.testing.assert_allclose(dr.read_table(path, na_values=[]).a, values, rtol=1e-12, atol=1e-300)


def test_real_station_tables(shared_data):
    stations, reference = dr.read_table(shared_data / "uk_stations.csv"), xr.load_dataset(shared_data / "meteo_uk.nc")
    assert dict(stations.sizes) == {"time": 2073, "station_name": 37}
    xr.testing.assert_allclose(stations.rename(station_name="station").sel(reference.coords), reference)
    airports = dr.read_table(shared_data / "nyc_airports_hourly.csv")
    assert airports.temp.sel(origin="EWR", time="2013-01-01T06").item() == 39.02
    assert len(airports) == 9 and airports.visib.count() == 26115
