"""Pictures of a fitted estimator: its factors, its cross-validation, and its chains."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from daskreg.errors import InputError
from daskreg.plots import drawing, picking
from daskreg.plots.drawing import BLUE, literal
from daskreg.plots.picking import Labels

_MOST_RANKS, _MOST_RIDGE_TICKS, _LONGEST_LINEAR_AXIS = 12, 7, 48
_CV_PANEL, _CV_ERROR = (4.2, 2.7), "held-out mean squared error"
_STAR: dict[str, Any] = {"marker": "*", "color": "#d55e00", "markersize": 14, "mec": "white", "clip_on": False}


def _estimator(model: Any, needed: str, picture: str) -> Any:
    """`model`, or a forecaster's, provided that it is fitted and has the attribute `needed`."""
    if not hasattr(model, "describe") or not hasattr(model, "fit"):
        raise InputError(f"{picture} needs a fitted model, not a {type(model).__name__}.")
    model.describe()
    model = getattr(model, "model_", model)
    if not hasattr(model, needed):
        raise InputError(f"{picture} needs a model with {needed}, and this {type(model).__name__} has none.")
    return model


def factor_patterns(model: Any, *, components: int = 3, at: Labels = None, figure: Figure | None = None) -> Figure:
    """The leading columns of each factor: along its mode or, where it spans several modes of X, as maps."""
    factors = _estimator(model, "rank", "A picture of factors").factors_
    shown: list[tuple[str, xr.DataArray, bool]] = []
    for name, factor in zip(factors.names, factors, strict=True):
        if shown and factor.shape == (len(factor),) * 2 and np.array_equal(factor, np.eye(len(factor))):
            continue  # a mode that the model leaves whole
        if not isinstance(factor, xr.DataArray):
            rows = [name] if factor.ndim == 2 else [f"mode_{axis}" for axis in range(1, factor.ndim)]
            factor = xr.DataArray(factor, dims=[*rows, "column"])
        factor = (factor if factor.ndim > 1 else factor.expand_dims(name))[..., :components]
        if factor.ndim == 2:
            shown.append((f"{name} factor", factor, False))
        for number in range(factor.shape[-1] if factor.ndim > 2 else 0):
            field, place = picking.as_map(factor[..., number], at)
            title = ", ".join(filter(None, [f"{name} factor, column {number + 1}", place]))
            shown.append((title, field if field.ndim == 2 else field.expand_dims(column=1, axis=1), field.ndim == 2))
    height = drawing.map_size(values for _, values, _ in shown)[1]
    figure, panels = drawing.panels(len(shown), figure, (4.0, height + 0.2))
    for panel, (title, values, is_map) in zip(panels, shown, strict=True):
        if is_map:
            figure.colorbar(drawing.draw_map(panel, values, drawing.symmetric_limits([values])), label="weight")
        else:
            drawing.draw_lines(panel, values, [f"column {number + 1}" for number in range(values.shape[1])], "weight")
            panel.legend(fontsize=8, framealpha=0.6)
        panel.set_title(literal(title, 40), fontsize=10)
    return figure


def cv_surface(model: Any, *, figure: Figure | None = None) -> Figure:
    """The held-out error against the ridge and each mode's rank, with the other ranks at their best."""
    model = _estimator(model, "cv_results_", "The cross-validation surface")
    results = model.cv_results_
    ranks = {f"rank_{mode}": rank for mode, rank in zip(results["mode"].to_numpy(), model.core_.shape, strict=True)}
    errors = {dim: results["mse"].min([d for d in ranks if d != dim]) for dim in ranks if results.sizes[dim] > 1}
    if errors and results.sizes["ridge"] == 1:
        figure, panels = drawing.panels(len(errors), figure, _CV_PANEL)
        for panel, (dim, error) in zip(panels, errors.items(), strict=True):
            panel.plot(error[dim], error[0], ".-", color=BLUE)
            panel.plot(ranks[dim], error[0].sel({dim: ranks[dim]}, method="nearest"), **_STAR)
            panel.set_ylabel(_CV_ERROR)
        figure.suptitle(f"Cross-validation at a ridge of {model.ridge_:.3g}; the star is what was chosen")
    else:
        figure, (curve, *panels) = drawing.panels(len(errors) + 1, figure, _CV_PANEL)
        best, ridges = float(results["best_mse"].min()), results["ridge"].to_numpy()
        rows, chosen = np.arange(len(ridges)), abs(ridges - model.ridge_).argmin()
        shown = rows[:: -(-len(rows) // _MOST_RIDGE_TICKS)]
        ticks = shown, [f"{float(f'{ridge:.2g}'):g}" for ridge in ridges[shown]]
        curve.plot(rows, results["best_mse"], "o-", color=BLUE)
        curve.plot(chosen, best, **_STAR)
        curve.set_xticks(*ticks, rotation=45)
        curve.set(xlabel="ridge", ylabel=_CV_ERROR)
        for panel, (dim, error) in zip(panels, errors.items(), strict=True):
            excess = np.log10((error.to_numpy() / (best or 1) - 1).clip(1e-4, 1))
            mesh = drawing.draw_cells(panel, error[dim].to_numpy(), rows, excess, (-4, 0), "viridis_r")
            panel.plot(ranks[dim], chosen, **_STAR)
            panel.set_yticks(*ticks)
            panel.set_ylabel("ridge")
        if errors:
            bar = figure.colorbar(mesh, ax=[curve, *panels], label="error above the best", aspect=30)
            bar.ax.invert_yaxis()
            bar.set_ticks(range(-4, 1), labels=["0.01%", "0.1%", "1%", "10%", "100%"])
        figure.suptitle("Cross-validation; the star is what was chosen")
    for panel, dim in zip(panels, errors, strict=True):
        panel.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        if results[dim][-1] > _LONGEST_LINEAR_AXIS:
            panel.set_xscale("log")
        panel.set_xlabel(literal(dim.replace("rank_", "rank of ", 1)))
    return figure


def traces(model: Any, *, figure: Figure | None = None) -> Figure:
    """Each chain's draws after warm-up: the log likelihood, the noise, a coefficient, and each mode's rank."""
    tree = _estimator(model, "posterior_", "A picture of traces").posterior_
    posterior = tree["posterior"]
    draws = {
        "log likelihood": tree["sample_stats"]["log_likelihood"],
        "noise variance": posterior["noise_variance"],
        "a coefficient": posterior["coefficient"][..., 0],
    }
    draws |= {f"rank of {mode}": posterior["rank"].sel(mode=mode) for mode in posterior["mode"].to_numpy()}
    figure, panels = drawing.panels(len(draws), figure, (4.0, 2.2))
    for panel, (name, values) in zip(panels, draws.items(), strict=True):
        for number, chain in enumerate(values.transpose("chain", "draw")):
            panel.plot(chain, linewidth=0.7, alpha=0.75, label=f"chain {number}")
        if values.dtype.kind in "iu":
            panel.set_ylim(values.min() - 1, values.max() + 1)
            panel.yaxis.set_major_locator(MaxNLocator("auto", integer=True))
        panel.set(xlabel="draw", ylabel=literal(name, 24))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=8, frameon=False)
    return figure


def rank_posterior(model: Any, *, figure: Figure | None = None) -> Figure:
    """The most probable ranks, with two Monte Carlo standard errors either side."""
    table = _estimator(model, "rank_posterior_", "The rank posterior").rank_posterior_.head(_MOST_RANKS)
    ranks = table.drop(columns=["probability", "mcse"])
    figure, [panel] = drawing.panels(1, figure, (5.0, 1.0 + 0.3 * len(table)))
    names = [str(tuple(row)) for row in ranks.to_numpy().tolist()]
    panel.barh(names, table["probability"], 0.6, xerr=2 * table["mcse"].fillna(0), color=BLUE)
    panel.invert_yaxis()
    panel.set(xlim=(0, None), xlabel="posterior probability", ylabel="rank")
    panel.set_title(literal(f"Ranks of ({', '.join(ranks)})"), fontsize=10)
    return figure
