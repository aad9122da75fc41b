"""Pictures of a backtest: scores by lead beside the baselines, and by cell."""

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from daskreg.estimators.settings import check_choice
from daskreg.forecasting.results import IN_DATA_UNITS, METRICS, SYSTEMS, Backtest
from daskreg.forecasting.series import LEAD
from daskreg.plots import drawing, picking
from daskreg.plots.drawing import BLUE, GREY, literal
from daskreg.plots.picking import Labels, Names

_STYLES = [(BLUE, "o-", 2.2), (GREY, "--", 1.2), ("#009e73", ":", 1.6), ("#d55e00", "s-", 1.2)]


def skill_by_lead(
    result: Backtest, metric: str = "rmse", *, variables: Names = None, figure: Figure | None = None
) -> Figure:
    """One of "rmse", "mae", "acc", "crps", "coverage" and "skill" against lead, for each variable and system."""
    drawing.check_kind(result, Backtest)
    check_choice(metric, "metric", list(METRICS))
    scores = result.scores[metric]
    names = picking.wanted(variables, scores["variable"].to_numpy().tolist())
    figure, panels = drawing.panels(len(names), figure, (3.7, 2.7))
    for panel, name in zip(panels, names, strict=True):
        own = scores.sel(variable=name)
        for depth, (system, (colour, style, width)) in enumerate(zip(SYSTEMS, _STYLES, strict=True)):
            line = {"color": colour, "linewidth": width, "markersize": 2 * width, "zorder": 9 - depth, "label": system}
            panel.plot(own[LEAD], own.sel(system=system), style if own[LEAD].size > 1 else "o", **line)  # type: ignore[arg-type]
        if metric == "coverage":
            panel.axhline(result.level, color="0.75", linewidth=4, zorder=0, label=f"{100 * result.level:g}% intended")
        panel.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
        panel.grid(axis="y", color="0.92")
        panel.set_title(literal(name), fontsize=10)
        units = own["units"].item() if metric in IN_DATA_UNITS else ""
        panel.set(xlabel=drawing.lead_label(own[LEAD]), ylabel=drawing.with_units(METRICS[metric], units))
    handles = panels[0].get_legend_handles_labels()
    figure.legend(*handles, loc="outside lower center", ncols=5 if len(names) > 2 else 3, frameon=False)
    return figure


def skill_map(
    result: Backtest,
    metric: str = "skill",
    *,
    variables: Names = None,
    lead: int = 1,
    system: str = SYSTEMS[0],
    at: Labels = None,
    figure: Figure | None = None,
) -> Figure:
    """A metric in each cell at `lead`, for each variable. Stations are shown at every lead.

    `at` gives labels along the dimensions that a map has no room for, as in {"level": 500}.
    """
    drawing.check_kind(result, Backtest)
    check_choice(system, "system", SYSTEMS)
    layout = result.forecasters[0].schema_.targets
    picking.check_places(at, layout)
    fields = picking.by_variable(result.by_cell(metric), layout, ["system", LEAD], variables)
    maps = {
        name: picking.at_lead(field.isel(system=SYSTEMS.index(system), drop=True), lead, at, name)
        for name, field in fields.items()
    }
    figure, panels = drawing.panels(len(maps), figure, drawing.map_size(field for field, _ in maps.values()))
    for panel, (name, (field, place)) in zip(panels, maps.items(), strict=True):
        limits, colours = drawing.symmetric_limits([field]), "RdBu"
        if metric in IN_DATA_UNITS:
            limits, colours = (0, limits[1]), "viridis"
        elif metric == "coverage":
            limits = 2 * result.level - 1, 1
        mesh = drawing.draw_map(panel, field, limits, colours)
        panel.set_title(literal(", ".join(filter(None, [name, place]))), fontsize=10)
        figure.colorbar(mesh, label=drawing.with_units(METRICS[metric], field.attrs.get("units")))
    return figure
