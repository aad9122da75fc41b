"""What to follow along the chains, and what their traces say about convergence.

Factors can be rotated and rescaled without changing the model, so their traces mean nothing. Only quantities
that the data identify are followed: σ², the ranks, and a few coefficients and predictions.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from daskreg.estimators.tucker_space import TuckerSpace
from daskreg.maths.bayes.chain import Monitors
from daskreg.maths.bayes.convergence import bulk_ess, mean_error, r_hat, tail_ess
from daskreg.maths.bayes.predictive import cell_features
from daskreg.maths.encoding import Encoding
from daskreg.maths.tensor import Array

_MONITORED, _RANKS_WITH_ERRORS = 8, 100
_LARGEST_R_HAT, _SMALLEST_ESS, _RANK_ERROR = 1.05, 100, 0.05


def choose_monitors(space: TuckerSpace) -> tuple[Monitors, dict[str, list[str]]]:
    """Coefficients between scattered cells, and predictions at inputs simulated with X's mean and covariance."""
    rng, moments = np.random.default_rng(0), space.moments
    x_cells, y_cells = (_scattered_cells(encoding, rng) for encoding in (space.inputs, space.outputs))
    pairs = dict.fromkeys(zip(x_cells.tolist(), y_cells.tolist(), strict=True))
    sources, targets = np.array(list(pairs)).T
    x_gain, y_unit = space.inputs.gain, space.outputs.inverse_gain
    impulses = cell_features(space.inputs, sources) * (1.0 if x_gain is None else x_gain[sources, None])
    targets = np.concatenate([targets, y_cells])
    readouts = cell_features(space.outputs, targets) * (1.0 if y_unit is None else y_unit[targets, None])
    offsets = np.concatenate([np.zeros(len(pairs)), space.outputs.decode(space.y_mean[None])[0, y_cells]])
    labels = {
        "entry": [f"{moments.x_layout.describe(x)} -> {moments.y_layout.describe(y)}" for x, y in pairs],
        "probe": [f"{number}: {moments.y_layout.describe(cell)}" for number, cell in enumerate(y_cells, 1)],
    }
    return Monitors(np.vstack([impulses, space.data.typical_inputs(_MONITORED, rng)]), readouts, offsets), labels


def _scattered_cells(encoding: Encoding, rng: np.random.Generator) -> Array:
    usable = np.isfinite(encoding.masked_centre) & (True if encoding.gain is None else encoding.gain > 0)
    return np.resize(rng.permutation(np.flatnonzero(usable)), _MONITORED)


def posterior_tree(trace: dict[str, Array], modes: Sequence[str], labels: dict[str, list[str]]) -> xr.DataTree:
    sweeps, entries = ("chain", "draw"), len(labels["entry"])
    coords = {dim: np.arange(size) for dim, size in zip(sweeps, trace["noise_variance"].shape, strict=True)}
    posterior = {
        "noise_variance": (sweeps, trace["noise_variance"]),
        "rank": ((*sweeps, "mode"), trace["rank"]),
        "coefficient": ((*sweeps, "entry"), trace["monitored"][..., :entries]),
        "prediction": ((*sweeps, "probe"), trace["monitored"][..., entries:]),
    }
    return xr.DataTree.from_dict(
        {
            "posterior": xr.Dataset(posterior, {**coords, "mode": list(modes), **labels}),
            "sample_stats": xr.Dataset({"log_likelihood": (sweeps, trace["log_likelihood"])}, coords),
        }
    )


def _traces(tree: xr.DataTree) -> tuple[list[str], Array]:
    """The name of each scalar quantity, and all their values as (quantity, chain, draw)."""
    variables, names, values = tree["posterior"].variables, [], []
    for name, variable in variables.items():
        if variable.ndim == 2:
            names.append(str(name))
        elif variable.ndim == 3:
            names += [f"{name}[{label}]" for label in variables[variable.dims[2]].values]
        else:
            continue
        values.append(np.atleast_3d(variable.values).transpose(2, 0, 1))
    return names, np.concatenate(values, dtype=float)


def summarise(tree: xr.DataTree) -> pd.DataFrame:
    """R-hat is NaN for a quantity that never changes, and infinite for one that only differs between chains."""
    names, values = _traces(tree)
    columns = {"mcse": mean_error, "ess_bulk": bulk_ess, "ess_tail": tail_ess, "r_hat": r_hat}
    moments = {"mean": values.mean((1, 2)), "sd": values.std((1, 2), ddof=1)}
    return pd.DataFrame(moments | {name: column(values) for name, column in columns.items()}, names)


def rank_table(tree: xr.DataTree) -> pd.DataFrame:
    trace = tree["posterior"].dataset["rank"]
    flat = trace.values.reshape(-1, trace.shape[2])
    ranks, which, counts = np.unique(flat, axis=0, return_inverse=True, return_counts=True)
    order = np.argsort(-counts, kind="stable")
    visits = (which.reshape(trace.shape[:2]) == order[:_RANKS_WITH_ERRORS, None, None]).astype(float)
    table = pd.DataFrame(ranks[order], columns=list(trace["mode"].values))
    return table.assign(probability=counts[order] / len(flat), mcse=pd.Series(mean_error(visits)))


def advice(tree: xr.DataTree, draws: int, has_checkpoint: bool, free_ranks: bool) -> str | None:
    """What has not converged and what to do about it, or None if all is well."""
    names, values = _traces(tree)
    is_rank, reductions, sizes = np.char.startswith(names, "rank["), r_hat(values), bulk_ess(values)
    failing = ((reductions > _LARGEST_R_HAT) | (sizes < _SMALLEST_ESS)) & (np.ptp(values, (1, 2)) > 0)
    # One brief excursion gives a rank a poor R-hat and ESS, though its distribution is known well enough.
    failing[is_rank] &= mean_error(values[is_rank]) > _RANK_ERROR
    if not failing.any():
        return None
    only_ranks = is_rank[failing].all()
    worst = np.where(failing & (is_rank == only_ranks), sizes, np.inf).argmin()
    evidence = (
        f"{names[worst]} has R-hat {reductions[worst]:.2f} and ESS {sizes[worst]:.0f}, "
        f"where at most {_LARGEST_R_HAT} and at least {_SMALLEST_ESS} are wanted"
    )
    longer = f"Fit again with draws={4 * draws}" + (" (which extends the checkpoint)" if has_checkpoint else "")
    if only_ranks:
        return (
            f"The ranks have not converged: {evidence}. Predictions and coefficients have, so only the probabilities "
            f"of the ranks are rough. {longer} if you need those."
        )
    # Below the rank that the data have, each choice of components to leave out is a mode of its own.
    ranks = "fix the ranks at rank_" if free_ranks else "try higher ranks, or rank='auto'"
    return f"The chains have not converged: {evidence}. {longer}, raise warmup, or {ranks}."
