"""`daskreg demo`: the main job from end to end, on simulated data."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import daskreg
from daskreg.cli.options import Json, Overwrite
from daskreg.cli.printing import report

if TYPE_CHECKING:
    import xarray as xr

_MONTHS, _TRAINING_MONTHS = 720, 600


def demo(
    folder: Annotated[Path, typer.Argument(help="Where to put the data, the models and the report.")] = Path(
        "daskreg-demo"
    ),
    workers: Annotated[int, typer.Option(min=0, help="Local worker processes.")] = 2,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Simulate a climate, fit it on a local cluster beside ridge regression, forecast it, and write a report."""
    from daskreg.jobs.cluster_settings import ClusterSettings
    from daskreg.jobs.clusters import cluster_for
    from daskreg.jobs.predictions import write_predictions
    from daskreg.jobs.simulation import simulate_climate
    from daskreg.storage.datasets import open_data
    from daskreg.storage.outputs import check_output, write_data

    store, saved, picture = (folder / name for name in ("climate.zarr", "model.zarr", "prediction.png"))
    outlook, page = folder / "forecast.nc", folder / "report.html"
    for path in (store, saved, picture, outlook, page):
        check_output(path, overwrite, suffixes=())
    write_data(simulate_climate(_MONTHS).chunk(time=60), store, overwrite)
    data = open_data(store).chunk(time=60)
    train, test = data.isel(time=slice(_TRAINING_MONTHS)), data.isel(time=slice(_TRAINING_MONTHS, None))
    with cluster_for(data.nbytes, ClusterSettings(workers=workers)):
        began = time.perf_counter()
        model = daskreg.HOLRR().fit(train.sst, train.temperature)
        seconds = time.perf_counter() - began
        model.save(saved)
        ridge = daskreg.Ridge().fit_moments(model.moments_)
        truth = test.temperature.compute()
        predictions = {
            "HOLRR": daskreg.load(saved).predict(test.sst).compute(),
            "ridge": ridge.predict(test.sst).compute(),
        }
        forecaster = daskreg.Forecaster(targets="temperature").fit(data)
        write_predictions(forecaster, data, outlook, interval=0.9, overwrite=overwrite)
        result = daskreg.backtest(forecaster, data, origins=2, start=train.time[-1].to_numpy()[()])
        daskreg.plots.write_report(page, result, data, forecaster, title="Forecasts of a simulated climate")
    _draw(truth, predictions, picture)
    errors = {name: float(((values - truth) ** 2).mean() ** 0.5) for name, values in predictions.items()}
    facts = {"data": str(store), **model.describe(), "seconds": seconds, "test_rmse": errors}
    facts |= {"saved": str(saved), "picture": str(picture)}
    report(facts | {"forecast": str(outlook), "backtest": result.headline(), "report": str(page)}, as_json)


def _draw(truth: "xr.DataArray", predictions: "dict[str, xr.DataArray]", path: Path) -> None:
    """The last month's anomaly at the lowest level, as observed and as each model predicts it."""
    from matplotlib.figure import Figure

    fields = {
        name: (values - truth.mean("time")).isel(time=-1, level=0)
        for name, values in ({"observed": truth} | predictions).items()
    }
    limit = float(abs(fields["observed"]).quantile(0.99))
    figure = Figure(figsize=(12, 3.2), layout="constrained")
    panels = figure.subplots(1, len(fields), sharey=True)
    for panel, (name, field) in zip(panels, fields.items(), strict=True):
        mesh = panel.pcolormesh(field.lon, field.lat, field, cmap="RdBu_r", vmin=-limit, vmax=limit)
        panel.set(title=name, xlabel="longitude (°E)")
    panels[0].set_ylabel("latitude (°N)")
    figure.colorbar(mesh, ax=panels, label="temperature anomaly (K)")
    figure.suptitle("A held-out month, predicted from sea surface temperature")
    figure.savefig(path, dpi=110)
