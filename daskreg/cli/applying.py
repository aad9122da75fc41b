"""The commands that use a saved model: predict, score and info."""

import time
from typing import Annotated, Any

import typer

import daskreg
from daskreg.cli.options import (
    ClusterOptions,
    Dtype,
    Json,
    Overwrite,
    PairOptions,
    Select,
    Sources,
    TableOptions,
    Texts,
    names,
    option,
)
from daskreg.cli.printing import report, report_model

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A saved model.", show_default=False)]


def predict(
    model: Model,
    sources: Annotated[list[str], typer.Argument(metavar="X...", help="Zarr, NetCDF files or a table.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="PATH", help="A .zarr, .nc, .csv or .parquet path.")],
    cluster: ClusterOptions,
    tables: TableOptions,
    x_var: Annotated[Texts, option("The variables of X, if they have other names now.", "Data", "NAMES")] = None,
    select: Select = None,
    interval: Annotated[float | None, option("Also write predictive bounds at a level such as 0.95.")] = None,
    dtype: Dtype = "float64",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Predict from a saved model, and write the result with its labels and units."""
    from daskreg.jobs.inputs import Fitted
    from daskreg.jobs.paths import check_apart
    from daskreg.jobs.predictions import check_interval, load_predictor, prediction_size, write_predictions
    from daskreg.storage.outputs import check_output

    check_apart([output], [model, *sources])
    check_output(output, overwrite)
    fitted = load_predictor(model)
    check_interval(fitted, interval)
    x = Fitted.of(fitted).open(sources, names(x_var), select or (), tables.settings())
    with cluster.start(prediction_size(fitted, x)):
        began = time.perf_counter()
        result = write_predictions(fitted, x, output, interval=interval, dtype=dtype, overwrite=overwrite)
        seconds = time.perf_counter() - began
    facts = {"variables": list(result.data_vars), "sizes": dict(result.sizes), "seconds": seconds, "saved": output}
    report(facts, as_json)


def score(
    model: Model,
    sources: Sources,
    data: PairOptions,
    cluster: ClusterOptions,
    tables: TableOptions,
    as_json: Json = False,
) -> None:
    """Print a saved model's R² on some data, averaged over the cells of Y."""
    from daskreg.jobs.inputs import open_scored
    from daskreg.jobs.predictions import load_predictor

    fitted = load_predictor(model)
    x, y = open_scored(fitted, data.settings(sources, tables))
    with cluster.start(x.nbytes + y.nbytes):
        report({"r2": fitted.score(x, y, data.sample_weight)}, as_json)


def info(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A saved model, or data.", show_default=False)],
    tables: TableOptions,
    as_json: Json = False,
) -> None:
    """Check that a saved model is whole, and describe it and what made it. Or say how data is read."""
    from daskreg.jobs.provenance import describe_source
    from daskreg.labels.layout import usable_variables
    from daskreg.storage.datasets import holds_data, open_data

    if holds_data(path):
        data = open_data(path, table=tables.settings())
        report(describe_source(path, data[[array.name for array in usable_variables(data, (), path)]]), as_json)
        return
    stored: Any = daskreg.load(path)
    settings = stored.get_params(deep=False) if hasattr(stored, "get_params") else {}
    report_model(stored, ({"settings": settings} if settings else {}) | getattr(stored, "provenance_", {}), as_json)
