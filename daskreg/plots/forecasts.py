"""Pictures of a fitted forecaster: its forecast with intervals, and the patterns that its model predicts."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes as Panel
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from daskreg.forecasting.clock import show
from daskreg.forecasting.forecaster import Forecaster
from daskreg.forecasting.series import LEAD, Series
from daskreg.labels.arrays import Data
from daskreg.labels.axes import Axes
from daskreg.maths.tensor import Array
from daskreg.plots import drawing, picking
from daskreg.plots.drawing import BLUE, literal
from daskreg.plots.picking import Labels, Names


def fan_chart(
    forecaster: Forecaster,
    data: Data,
    *,
    variables: Names = None,
    at: Labels = None,
    levels: float | Sequence[float] = (0.5, 0.9),
    history: int | None = None,
    figure: Figure | None = None,
) -> Figure:
    """The last `history` steps of `data` at one cell, then the forecast and its intervals, for each variable.

    `at` gives the cell's labels, as in {"lat": 0, "lon": 210}. By default it is one whose record is up to date.
    """
    drawing.check_kind(forecaster, Forecaster)
    levels = sorted(np.atleast_1d(levels).tolist(), reverse=True)
    results = [forecaster.forecast(data)]
    results += [end for level in levels for end in forecaster.forecast_interval(data, level)]
    series, leads = forecaster.schema_.read(data), forecaster.fit_.terms.window.leads
    layout = series.schema.targets
    picking.check_places(at, layout, series.members.dims)
    count = min(history or max(24, 4 * len(leads)), len(series))
    recent = np.asarray(series.arrays[0][-count:], float)
    leading = Axes.numbered("step", count, layout.labeled) + series.members
    observed = layout.wrap(recent if series.members.dims else recent[:, 0], leading)
    observed = picking.by_variable(observed, layout, ["step"], variables)
    results = [picking.by_variable(result, layout, [LEAD], variables) for result in results]

    figure, panels = drawing.panels(len(observed), figure, (5.2, 2.9), columns=2)
    for panel, (name, past) in zip(panels, observed.items(), strict=True):
        where = _cell(past, results[0][name], at)
        steps = np.arange(series.steps[-count], series.steps[-1] + len(leads) + 1)
        x, values = _time_axis(panel, series, steps), np.full(len(steps), np.nan)
        values[series.steps[-count:] - steps[0]] = past.isel(where)
        panel.plot(x, values, ".-", color="0.15", linewidth=1, markersize=4, label="observed")
        # The fan opens from the last observation.
        mean, *ends = (np.r_[values[-len(leads) - 1], result[name].isel(where)] for result in results)
        x = x[-len(mean) :]
        for depth, level in enumerate(levels):
            band = {"color": BLUE, "alpha": 0.18 + 0.14 * depth, "linewidth": 0, "label": f"{100 * level:g}% interval"}
            panel.fill_between(x, *ends[2 * depth : 2 * depth + 2], **band)  # type: ignore[arg-type]
        panel.plot(x, mean, ".-", color=BLUE, markevery=slice(1, None), label="forecast")
        panel.set_title(literal(", ".join(filter(None, [name, picking.place(past, where)]))), fontsize=10)
        panel.set_ylabel(drawing.label(past), fontsize=9)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(f"Forecast from {show(series.times[-1])}")
    return figure


def _cell(past: xr.DataArray, forecast: xr.DataArray, at: Labels) -> dict[Hashable, int]:
    """`at`, completed by the middle one of the cells that have a forecast and the most recent observations."""
    where = picking.positions(past, at)
    known = (past.notnull().sum("step") + past.notnull().isel(step=-1)) * forecast.notnull().any(LEAD)
    known = known.isel(where).compute()
    best = np.argwhere((known == known.max()).to_numpy())
    middle = best[((best - best.mean(0)) ** 2).sum(1).argmin()]
    return where | dict(zip(known.dims, middle.tolist(), strict=True))


def _time_axis(panel: Panel, series: Series, steps: Array) -> Any:
    """What to draw `steps` at. Matplotlib knows no model calendars, so those are drawn by step."""

    def stamps(steps: Array) -> Array:
        return series.schema.clock.stamps(steps, series.steps, series.times)

    panel.set_xlabel(literal(series.schema.time_dim), fontsize=9)
    if series.times.dtype.kind == "M":
        panel.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=8))  # type: ignore[no-untyped-call]
        panel.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    elif series.times.dtype.kind in "Om":
        panel.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        panel.xaxis.set_major_formatter(FuncFormatter(lambda step, _: show(stamps(np.array([int(step)]))[0])))
        return steps
    return stamps(steps)


def forecast_patterns(
    forecaster: Forecaster,
    *,
    variables: Names = None,
    components: int = 3,
    lead: int = 1,
    at: Labels = None,
    figure: Figure | None = None,
) -> Figure:
    """The anomalies that the model's leading `components` forecast at `lead`, each scaled to a largest size of one.

    A field of one dimension is shown at every lead.
    """
    drawing.check_kind(forecaster, Forecaster)
    patterns, layout = forecaster.patterns_, forecaster.schema_.targets
    picking.check_places(at, layout)
    fields = picking.by_variable(patterns, layout, ["component", LEAD], variables)
    components = min(components, *[field.sizes["component"] for field in fields.values()])
    maps = [
        (f"{name}, component {number + 1}", *picking.at_lead(field.isel(component=number, drop=True), lead, at, name))
        for name, field in fields.items()
        for number in range(components)
    ]
    size = drawing.map_size(pattern for _, pattern, _ in maps)
    figure, panels = drawing.panels(len(maps), figure, size, columns=components if components > 1 else 3)
    for panel, (title, pattern, place) in zip(panels, maps, strict=True):
        mesh = drawing.draw_map(panel, pattern / (float(abs(pattern).max()) or 1), (-1, 1))
        panel.set_title(literal(", ".join(filter(None, [title, place])), 36), fontsize=9)
    figure.colorbar(mesh, ax=panels, label="relative anomaly", aspect=7 * figure.get_figheight())
    return figure
