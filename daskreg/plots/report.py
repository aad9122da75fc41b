"""A backtest as one HTML page that needs no other file, no script and no network."""

import base64
import io
from collections.abc import Callable
from functools import partial
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

import daskreg
from daskreg.estimators.describing import readable
from daskreg.forecasting.clock import show
from daskreg.forecasting.forecaster import Forecaster
from daskreg.forecasting.results import Backtest
from daskreg.labels.arrays import Data
from daskreg.plots.drawing import check_kind
from daskreg.plots.forecasts import fan_chart, forecast_patterns
from daskreg.plots.models import cv_surface, rank_posterior, traces
from daskreg.plots.skill import skill_by_lead, skill_map
from daskreg.storage.outputs import check_output
from daskreg.storage.replacing import Location, locate, replacing

# Pictures show this many variables, and the table all.
_MOST_VARIABLES = 12
_DOTS_PER_INCH = 120


def picture(draw: Callable[..., Figure], kind: str = "png") -> bytes:
    """What `draw` puts on a figure, as the content of a file. Pyplot is left alone."""
    content = io.BytesIO()
    draw(figure=Figure(figsize=(0, 0))).savefig(content, format=kind, dpi=_DOTS_PER_INCH)
    return content.getvalue()


def write_file(path: Location, content: bytes) -> None:
    filesystem, target = locate(path)
    with replacing(filesystem, target) as staged:
        filesystem.pipe_file(staged, content)


def write_report(
    path: Location,
    result: Backtest,
    data: Data | None = None,
    forecaster: Forecaster | None = None,
    *,
    title: str = "Forecast report",
) -> None:
    """Write the scores of `result` and pictures of them. With `data`, the page also shows the forecast from its end.

    That forecast is `forecaster`'s, which is best fitted to all the data. By default it is the backtest's last fit.
    """
    check_kind(result, Backtest)
    check_output(path, overwrite=True, suffixes=(".html",))
    forecaster = forecaster or result.forecasters[-1]
    schema, summary = forecaster.schema_, result.summary()
    shown, horizon = schema.target_names[:_MOST_VARIABLES], forecaster.fit_.terms.window.horizon
    maps = sorted({1, horizon}) if len(schema.targets.cells.dims) > 1 else [1] * bool(schema.targets.cells.dims)

    def image(caption: str, draw: Callable[..., Figure], *arguments: Any, **settings: Any) -> dict[str, Any]:
        content = picture(partial(draw, *arguments, **settings))
        width = int.from_bytes(content[16:20]) * 96 // _DOTS_PER_INCH  # from the PNG header, in CSS pixels
        return {"caption": caption, "width": width, "png": base64.b64encode(content).decode()}

    images: dict[str, list[dict[str, Any]]] = {"forecast": [], "model": []}
    if data is not None:
        caption = "The latest observations at one place, and the forecast that follows them."
        images["forecast"].append(image(caption, fan_chart, forecaster, data, variables=shown))
    captions = {
        "rmse": "Root mean squared error. Lower is better.",
        "coverage": f"How often the {100 * result.level:g}% interval held the observation. The pale band is the aim.",
    }
    images["lead"] = [image(text, skill_by_lead, result, metric, variables=shown) for metric, text in captions.items()]
    caption = "The share of climatology's error that the forecast removes. Blue is better; grey has no score."
    images["place"] = [image(caption, skill_map, result, variables=shown, lead=lead) for lead in maps]
    if forecaster.model_ is not None and schema.targets.cells.dims:
        caption = "What the leading components of the model forecast, beyond each cell's own persistence."
        images["model"].append(image(caption, forecast_patterns, forecaster, variables=shown[:3]))
    if hasattr(forecaster.model_, "cv_results_"):
        images["model"].append(image("How the model's ranks and ridge were chosen.", cv_surface, forecaster))
    if hasattr(forecaster.model_, "posterior_"):
        images["model"].append(image("Chains that have converged overlap.", traces, forecaster))
        images["model"].append(image("The ranks that the chains visited most.", rank_posterior, forecaster))

    environment = jinja2.Environment(loader=jinja2.PackageLoader("daskreg.plots"), autoescape=True, trim_blocks=True)
    environment.filters["number"] = lambda value, form: format(value, form) if np.isfinite(value) else "–"
    page = environment.get_template("report.html").render(
        title=title,
        headline=result.headline(),
        origins=list(map(show, result.origins)),
        level=f"{100 * result.level:g}%",
        horizon=horizon,
        tables=[
            (name, units, summary.loc[name])
            for name, units in zip(schema.target_names, result.scores["units"].to_numpy(), strict=True)
        ],
        unshown=len(schema.target_names) - len(shown),
        facts=readable(forecaster.describe()),
        images=images,
        version=daskreg.__version__,
    )
    write_file(path, page.encode())
