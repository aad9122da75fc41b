import base64
import re
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import daskreg as dr
from daskreg import plots
from daskreg.errors import InputError
from tests.forecasting.series import climate

FORECASTER = dr.Forecaster(lags=2, horizon=3)


def drawn(plot, *arguments, **settings):
    figure = plot(*arguments, **settings, figure=Figure(figsize=(0, 0)))
    figure.draw_without_rendering()
    return figure.axes


@pytest.fixture(scope="module")
def data():
    data = climate(96)
    return data.where(data.lat + data.lon > 0).assign_coords(lat=data.lat.assign_attrs(units="degrees_north"))


@pytest.fixture(scope="module")
def result(data):
    return dr.backtest(FORECASTER, data, origins=1)


def test_a_fan_chart_shows_the_forecast_of_the_cell_asked_for(data, result):
    forecaster, at = result.forecasters[0], {"lat": 11, "lon": 30}
    [panel] = drawn(plots.fan_chart, forecaster, data.chunk(time=30), at=at, history=10)
    past, forecast = (line.get_ydata() for line in panel.lines)
    np.testing.assert_array_equal(past[:10], data[-10:, 1, 3])
    np.testing.assert_allclose(forecast[1:], forecaster.forecast(data)[:, 1, 3])
    upper = forecaster.forecast_interval(data, 0.9)[1][:, 1, 3]
    assert np.isin(upper.round(6), panel.collections[0].get_paths()[0].vertices.round(6)).all()
    assert (panel.get_title(), panel.get_ylabel()) == ("heat, lat 10, lon 30", "heat (K)")


def test_skill_pictures_show_the_scores(result):
    [panel] = drawn(plots.skill_by_lead, result, "crps")
    np.testing.assert_array_equal([line.get_ydata() for line in panel.lines], result.scores.crps[..., 0])
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("lead (months)", "CRPS (K)")
    panel, bar = drawn(plots.skill_map, result, "rmse", lead=2, system="persistence")
    np.testing.assert_array_equal(panel.collections[0].get_array().filled(np.nan), result.by_cell("rmse")[2, 1])
    assert (panel.get_ylabel(), bar.get_ylabel()) == ("lat (°N)", "RMSE (K)")


def curvilinear(data):
    grid = {"TLAT": data.lat + data.lon / 9, "TLONG": (350 + data.lon + 0 * data.lat) % 360}
    return data.assign_coords(grid).drop_vars(["lat", "lon"]).rename(lat="y", lon="x")


SHAPES = {
    "one series": lambda data: data[:, 1, 1].convert_calendar("noleap"),
    "stations": lambda data: data[:, 1].assign_coords(lon=["a$b$", "Évora", r"$\oops$", "d"]),
    "plain array": lambda data: data.values,
    "curvilinear": curvilinear,
    "members and levels": lambda data: data.expand_dims(member=2, level=[850, 500]),
    "mixed variables": lambda data: xr.Dataset({"map": data, "index": data.mean(["lat", "lon"])}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_any_shape_of_data_can_be_drawn(data, shape):
    data = SHAPES[shape](data)
    result = dr.backtest(dr.Forecaster(dr.Ridge(5.0), 1, 2), data, origins=1)
    variables = len(result.scores["variable"])
    assert len(drawn(plots.fan_chart, result.forecasters[0], data)) == variables
    assert len(drawn(plots.skill_map, result)) == 2 * variables
    assert len(drawn(plots.forecast_patterns, result.forecasters[0], components=1)) == variables + 1


def test_pictures_of_an_estimator(data):
    model = dr.HOLRR(rank={"input": "<=4"}).fit(data[:-1].assign_coords(time=data.time[1:]), data[1:], "time")
    panels = drawn(plots.factor_patterns, model, components=1)
    assert [panel.get_title() for panel in panels[:3]] == ["input factor, column 1", "lat factor", "lon factor"]
    np.testing.assert_array_equal(panels[2].lines[1].get_ydata(), model.factors_["lon"][:, 0])
    curve, *surfaces, _ = drawn(plots.cv_surface, model)
    np.testing.assert_array_equal(curve.lines[0].get_ydata(), model.cv_results_.best_mse)
    assert [panel.lines[0].get_xdata()[0] for panel in surfaces] == list(model.rank_)
    plain = dr.HOLRR((2, 2), 1.0).fit(data.values[:, 1], data.values[:, 2])
    assert len(drawn(plots.factor_patterns, plain)) == 2


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_pictures_of_chains(data):
    model = dr.BayesianTucker(chains=2, warmup=10, draws=20).fit(data.values[:, 1], data.values[:, 2])
    panels = drawn(plots.traces, model)
    np.testing.assert_array_equal(
        [line.get_ydata() for line in panels[1].lines], model.posterior_["posterior/noise_variance"]
    )
    [panel] = drawn(plots.rank_posterior, model)
    np.testing.assert_allclose([bar.get_width() for bar in panel.patches], model.rank_posterior_.probability[:12])
    assert len(drawn(plots.factor_patterns, model)) == 2


def test_at_one_ridge_the_error_is_a_line_along_each_rank(data):
    model = dr.HOLRR(ridge=1.0).fit(data[:, 1], data[:, 2], "time")
    for panel, rank in zip(drawn(plots.cv_surface, model), model.rank_, strict=True):
        line, star = panel.lines
        assert star.get_xdata()[0] == rank
        assert line.get_ydata().min() == pytest.approx(model.cv_results_.best_mse.item())


def test_a_single_lead_still_fills_its_panel(data):
    panel, _ = drawn(plots.skill_map, dr.backtest(dr.Forecaster(dr.Ridge(5.0), 1, 1), data[:, 1], origins=1))
    assert np.ptp(panel.collections[0].get_coordinates(), (0, 1)).min() >= 1


def test_modes_that_are_left_whole_have_no_panel(data):
    panels = drawn(plots.factor_patterns, dr.ReducedRank(2, 1.0).fit(data[:, 1], data, "time"))
    assert [panel.get_title() for panel in panels] == ["input factor"]
    with pytest.raises(InputError, match="this Ridge has none"):
        drawn(plots.factor_patterns, dr.Ridge(1.0).fit(data[:, 1], data, "time"))


def test_without_a_figure_pyplot_gets_one(result):
    figure = plots.skill_by_lead(result)
    assert plt.gcf() is figure and figure.get_figwidth() > 4
    plt.close(figure)


def test_mistakes_are_named(data, result):
    for plot, settings, message in [
        (plots.skill_map, {"lead": 9}, "from 1 to 3"),
        (plots.skill_map, {"at": {"level": 500}}, "not one of the dimensions"),
        (plots.skill_by_lead, {"variables": "rain"}, "no variable 'rain'"),
        (plots.skill_by_lead, {"metric": "r2"}, "metric must be"),
    ]:
        with pytest.raises(InputError, match=message):
            drawn(plot, result, **settings)
    forecaster = result.forecasters[0]
    for plot, arguments, message in [
        (plots.traces, [forecaster], "posterior_"),
        (plots.cv_surface, [result], "needs a fitted model"),
        (plots.skill_by_lead, [forecaster], "A Backtest is needed"),
        (plots.fan_chart, [data, forecaster], "A Forecaster is needed"),
    ]:
        with pytest.raises(InputError, match=message):
            drawn(plot, *arguments)


def test_a_report_never_replaces_a_folder(result, tmp_path):
    for name in ("reports", "reports.html"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "kept").touch()
        with pytest.raises(dr.DaskregError):
            plots.write_report(tmp_path / name, result)
        assert (tmp_path / name / "kept").exists()


def test_a_place_is_found_round_the_globe_and_on_a_curvilinear_grid(data, result):
    [panel] = drawn(plots.fan_chart, result.forecasters[0], data, at={"lat": 11, "lon": -349}, levels=0.8)
    assert panel.get_title() == "heat, lat 10, lon 10" and len(panel.collections) == 1
    bent = curvilinear(data)
    [panel] = drawn(plots.fan_chart, dr.Forecaster(lags=1, horizon=1).fit(bent), bent, at={"TLAT": 12, "TLONG": 9})
    assert panel.get_title() == "heat, TLAT 12.22, TLONG 10"
    np.testing.assert_array_equal(panel.lines[0].get_ydata()[:24], data[-24:, 1, 2])


def test_a_map_is_of_latitude_and_longitude_however_many_levels(data):
    deep = data.expand_dims(level=np.arange(9.0), axis=1)
    panel, _ = drawn(plots.skill_map, dr.backtest(dr.Forecaster(dr.Ridge(5.0), 1, 1), deep, origins=1))
    assert panel.get_title() == "heat, lead 1, level 0"


def test_a_region_across_the_date_line_is_one_piece(data):
    pacific = data.assign_coords(lon=[-175, -165, 165, 175])
    panel, _ = drawn(plots.skill_map, dr.backtest(dr.Forecaster(dr.Ridge(5.0), 1, 1), pacific, origins=1))
    assert panel.get_xlim() == (160, 200)


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.found = []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.found.append((tag, dict(attrs)))


def test_the_report_needs_nothing_else_and_keeps_text_as_text(data, tmp_path):
    data = data.rename("<script>alert(1)</script>").assign_attrs(units='"><b>$K$')
    result = dr.backtest(FORECASTER, data, origins=1)
    plots.write_report(tmp_path / "new" / "report.html", result, data, title="<i>Heat</i>")
    page = (tmp_path / "new" / "report.html").read_text()
    tags = Tags(page).found
    assert not {"script", "link", "b", "i"} & {tag for tag, _ in tags} and not re.search("https?:", page)
    images = [attrs["src"].removeprefix("data:image/png;base64,") for tag, attrs in tags if tag == "img"]
    assert len(images) == 7 and all(base64.b64decode(image).startswith(b"\x89PNG") for image in images)
    assert f">{result.summary().rmse.iloc[0]:#.4g}<" in page and "&lt;script&gt;" in page
