"""The commands that make a model: fit, refit and plan."""

import time
from dataclasses import asdict, dataclass
from functools import reduce
from typing import Annotated, Any

import typer

import daskreg
from daskreg.cli.options import (
    ClusterOptions,
    Json,
    ModelOptions,
    Overwrite,
    PairOptions,
    Sources,
    TableOptions,
    Texts,
    option,
)
from daskreg.cli.printing import report, report_model
from daskreg.errors import InputError

ModelOutput = Annotated[str, typer.Option("--output", "-o", metavar="MODEL.zarr", help="Where to save the model.")]


@dataclass(frozen=True)
class FitOptions(PairOptions):
    sample_dim: Annotated[Texts, option("The dimensions that count samples.", "Data", "NAMES")] = None
    cell_weight: Annotated[str | None, option("Y's weights: coslat, or a coordinate.", "Data", "NAME")] = None
    input_weight: Annotated[str | None, option("X's weights: coslat, or a coordinate.", "Data", "NAME")] = None
    groups: Annotated[str | None, option("What folds keep whole, such as time.year.", "Data", "NAME")] = None


def fit(
    sources: Sources,
    output: ModelOutput,
    data: FitOptions,
    settings: ModelOptions,
    cluster: ClusterOptions,
    tables: TableOptions,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Fit a model of Y from X, and save it."""
    from daskreg.jobs.paths import check_model_output

    began = time.perf_counter()
    check_model_output(output, overwrite)
    model, training = settings.build(), data.settings(sources, tables).open()
    training.check(model)
    with cluster.start(training.size):
        seconds = training.fit(model, cluster.kind, began)
        model.save(output)
    report_model(model, {"seconds": seconds, "saved": output}, as_json)


def refit(
    sources: Annotated[list[str], typer.Argument(metavar="MODEL...", help="Saved models, or saved moments.")],
    output: ModelOutput,
    settings: ModelOptions,
    cluster: ClusterOptions,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Fit again from saved moments, without the data: with other settings, or merged from several jobs."""
    from daskreg.jobs.paths import check_model_output
    from daskreg.jobs.provenance import provenance

    check_model_output(output, overwrite)
    stored: list[Any] = [daskreg.load(source) for source in sources]
    moments = [getattr(entry, "moments_", entry) for entry in stored]
    for source, entry in zip(sources, moments, strict=True):
        if hasattr(entry, "forecast"):
            raise InputError(f"{source} holds a Forecaster, which must be fitted again from the data.")
        if not isinstance(entry, daskreg.LabeledMoments):
            raise InputError(f"{source} was saved without its moments, so it must be fitted again from the data.")
    model = settings.build(like=stored[0])
    with cluster.start(0):
        began = time.perf_counter()
        model.fit_moments(reduce(lambda left, right: left.merge(right, drop=model.missing == "drop"), moments))
        seconds = time.perf_counter() - began
        # Kept so that `predict` cuts the same cells from a file.
        cut = getattr(stored[0], "provenance_", {}).get("data_settings")
        model.provenance_ = provenance(cluster.kind, {"moments_source": sources}, {"fit": seconds}, data_settings=cut)
    model.save(output)
    report_model(model, {"seconds": seconds, "saved": output}, as_json)


def plan(
    sources: Sources,
    data: FitOptions,
    settings: ModelOptions,
    cluster: ClusterOptions,
    tables: TableOptions,
    as_json: Json = False,
) -> None:
    """Say how a fit would run and how much memory it needs, without reading the data."""
    model, training = settings.build(), data.settings(sources, tables).open()
    with cluster.start(training.size):
        planned = daskreg.plan(
            model, training.data["X"], training.data["Y"], training.arguments["sample_dim"], groups=data.groups
        )
    if as_json:
        report(asdict(planned), as_json)
    else:
        print(planned)
