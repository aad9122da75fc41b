"""The commands for one series with a time axis: forecast and backtest."""

import time
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any

import typer

import daskreg
from daskreg.cli.options import (
    ClusterOptions,
    Dtype,
    Json,
    ModelOptions,
    Overwrite,
    Select,
    TableOptions,
    Texts,
    names,
    option,
)
from daskreg.cli.printing import report, report_model
from daskreg.errors import InputError
from daskreg.jobs.models import parse_setting

if TYPE_CHECKING:
    import xarray as xr

    from daskreg.jobs.training import Training
    from daskreg.labels.arrays import Labeled

Sources = Annotated[
    list[str],
    typer.Argument(metavar="DATA...", help="A Zarr store, NetCDF files or a table of stations.", show_default=False),
]
Variables = Annotated[Texts, option("The variables to read. By default all.", "Data", "NAMES")]
CellWeight = Annotated[str | None, option("The cells' weights: coslat, or a coordinate.", "Data", "NAME")]

_PANEL = "Forecaster"
_PICTURES = (".png", ".svg", ".pdf")
_PRINTED_ROWS = 30


@dataclass(frozen=True)
class ForecasterOptions:
    """Each option is the argument of `Forecaster` of the same name."""

    lags: Annotated[str | None, option("auto, a count, or a list such as 1,2,12.", _PANEL, "LAGS")] = None
    horizon: Annotated[int | None, option("Steps to forecast. By default 6.", _PANEL)] = None
    time_dim: Annotated[str | None, option("The dimension of time.", _PANEL, "NAME")] = None
    targets: Annotated[Texts, option("The variables to forecast; the rest are predictors.", _PANEL, "NAMES")] = None
    member_dim: Annotated[str | None, option("The dimension of ensemble members.", _PANEL, "NAME")] = None
    seasonal: Annotated[str | None, option("true, false, or periods in steps: 24,168.", _PANEL, "PERIODS")] = None
    trend: Annotated[bool | None, option("Fit a linear trend.", _PANEL)] = None
    persistence: Annotated[bool | None, option("Use each cell's own past.", _PANEL)] = None
    tensor: Annotated[bool | None, option("Fit the model to what is left.", _PANEL)] = None
    components: Annotated[int | None, option("Patterns of a field that the model sees.", _PANEL)] = None

    def settings(self) -> dict[str, Any]:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        given |= {name: parse_setting(given[name]) for name in ("lags", "seasonal") if name in given}
        return given | ({"targets": names(self.targets)} if self.targets else {})


def _training(
    forecaster: Any, sources: list[str], tables: TableOptions, var: Texts, select: Texts, cell_weight: str | None
) -> "Training":
    from daskreg.jobs.training import DataSettings

    data = DataSettings(
        sources, x_var=names(var), select=select or (), cell_weight=cell_weight, table=tables.settings()
    )
    training = data.open_series(forecaster)
    training.check(forecaster)
    return training


def forecast(
    sources: Sources,
    series: ForecasterOptions,
    settings: ModelOptions,
    cluster: ClusterOptions,
    tables: TableOptions,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="PATH", help="A .zarr, .nc, .csv or .parquet path.")
    ] = None,
    interval: Annotated[float | None, option("Also give bounds at a level such as 0.9.")] = None,
    hindcast: Annotated[bool, typer.Option("--hindcast", help="Forecast from every time, not the last.")] = False,
    plot: Annotated[str | None, option("Draw a fan chart in this .png, .svg or .pdf.", metavar="PATH")] = None,
    save: Annotated[str | None, option("Save the fitted forecaster.", metavar="MODEL.zarr")] = None,
    load: Annotated[str | None, option("Use a saved forecaster, without fitting.", metavar="MODEL.zarr")] = None,
    dtype: Dtype = "float64",
    var: Variables = None,
    select: Select = None,
    cell_weight: CellWeight = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Fit a forecaster to a series, and forecast from its end. Without --output, the forecast is printed."""
    from daskreg.estimators.settings import check_level
    from daskreg.jobs.inputs import Fitted
    from daskreg.jobs.paths import check_apart, check_model_output
    from daskreg.jobs.predictions import with_bounds
    from daskreg.storage.outputs import check_output, write_data

    began, verb = time.perf_counter(), "hindcast" if hindcast else "forecast"
    if hindcast and not output:
        raise InputError("A hindcast is too long to print. Give --output.")
    if interval is not None:
        check_level(interval)
    check_apart([output, plot, save], [*sources, load])
    if output:
        check_output(output, overwrite)
    if plot:
        check_output(plot, overwrite, _PICTURES)
    if save:
        check_model_output(save, overwrite)
    data: Labeled
    if load:
        forecaster, training = _loaded(load, series, settings, cell_weight), None
        data = Fitted.of(forecaster).open(sources, names(var), select or (), tables.settings())
    else:
        forecaster = daskreg.Forecaster(settings.build(), **series.settings())
        training = _training(forecaster, sources, tables, var, select, cell_weight)
        data = training.data["X"]

    with cluster.start(data.nbytes if hindcast or training else 0):
        if training:
            training.fit(forecaster, cluster.kind, began)
        if save:
            forecaster.save(save)
        bounds = None if interval is None else getattr(forecaster, f"{verb}_interval")(data, interval, dtype=dtype)
        result = with_bounds(getattr(forecaster, verb)(data, dtype=dtype), bounds)
        if output:
            write_data(result, output, overwrite)
        else:
            result = result.compute()
        if plot:
            from daskreg.plots.report import picture, write_file

            chart = partial(daskreg.plots.fan_chart, forecaster, data)
            write_file(plot, picture(chart, PurePath(plot).suffix[1:].lower()))
    paths = {name: path for name, path in (("saved", output), ("forecaster", save), ("picture", plot)) if path}
    facts = {"seconds": time.perf_counter() - began, **paths}
    if output:
        report_model(forecaster, facts, as_json)
    else:
        _print_forecast(forecaster, result, facts, as_json)


def _loaded(path: str, series: ForecasterOptions, settings: ModelOptions, cell_weight: str | None) -> Any:
    from daskreg.jobs.predictions import load_predictor

    given = series.settings() | settings.settings()
    given |= {name: value for name, value in (("model", settings.model), ("cell_weight", cell_weight)) if value}
    if fixed := [name for name in given if name != "missing"]:
        raise InputError(f"--{fixed[0].replace('_', '-')} would need a new fit, so it cannot go with --load.")
    forecaster = load_predictor(path, forecasters=True)
    if not hasattr(forecaster, "forecast"):
        raise InputError(f"{path} holds a {type(forecaster).__name__}, which is for `daskreg predict`.")
    return forecaster.set_params(**given)


def _print_forecast(forecaster: Any, result: "xr.Dataset", facts: dict[str, Any], as_json: bool) -> None:
    dims = ["lead", *[dim for dim in result.dims if dim != "lead"]]
    table = result.reset_coords()[["valid_time", *result.data_vars]].to_dataframe(dims)
    table = table.dropna(how="all", subset=list(result.data_vars)).reset_index().astype({"valid_time": str})
    report_model(forecaster, facts | ({"forecast": table.to_dict("records")} if as_json else {}), as_json)
    if not as_json:
        print(f"\n{table.to_string(index=False, max_rows=_PRINTED_ROWS, float_format='{:.5g}'.format)}")
        if len(table) > _PRINTED_ROWS:
            print(f"\nThese are {_PRINTED_ROWS} of {len(table):,} rows. Give --output to keep them all.")


def backtest(
    sources: Sources,
    series: ForecasterOptions,
    settings: ModelOptions,
    cluster: ClusterOptions,
    tables: TableOptions,
    report_path: Annotated[
        str | None, typer.Option("--report", metavar="PATH.html", help="Write a page of scores and pictures.")
    ] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="PATH", help="Write the scores by lead and variable.")
    ] = None,
    origins: Annotated[int, typer.Option(help="How many times to refit.")] = 5,
    start: Annotated[str | None, option("The first origin. By default the middle.", metavar="TIME")] = None,
    every: Annotated[int, typer.Option(help="Forecast from every so many times only.")] = 1,
    level: Annotated[float, typer.Option("--interval", "--level", help="The level whose coverage is scored.")] = 0.9,
    var: Variables = None,
    select: Select = None,
    cell_weight: CellWeight = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Refit a forecaster at rolling origins, and score it beside climatology and persistence."""
    from daskreg.jobs.paths import check_apart
    from daskreg.storage.outputs import check_output, write_data

    check_apart([output, report_path], sources)
    if output:
        check_output(output, overwrite)
    if report_path:
        check_output(report_path, overwrite, (".html",))
    forecaster = daskreg.Forecaster(settings.build(), **series.settings())
    data = _training(forecaster, sources, tables, var, select, cell_weight).data["X"]
    with cluster.start(data.nbytes):
        result = daskreg.backtest(
            forecaster, data, origins=origins, start=start, every=every, level=level, cell_weight=cell_weight
        )
        if output:
            write_data(result.scores, output, overwrite)
        if report_path:
            title = f"Forecasts of {PurePath(sources[0].partition('?')[0]).name}"
            forecaster.fit(data, cell_weight=cell_weight)
            daskreg.plots.write_report(report_path, result, data, forecaster, title=title)
    paths = {name: path for name, path in (("saved", output), ("report", report_path)) if path}
    if as_json:
        scores = result.summary().reset_index().to_dict("records")
        report({"headline": result.headline(), "scores": scores, **paths}, as_json)
    else:
        print(result, end="\n\n" if paths else "\n")
        if paths:
            report(paths, as_json)
