"""The size and shape of a forecaster's errors, from those that it made in forward validation."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from daskreg.forecasting.spread import Sizes, Spread
from daskreg.forecasting.tensor_term import FittedModel
from daskreg.forecasting.terms import Terms
from daskreg.forecasting.training import Memory, Training
from daskreg.forecasting.trials import Trial
from daskreg.maths.buffers import scratch
from daskreg.maths.cycle import CycleMoments, fit_cycle
from daskreg.maths.lagged import Window
from daskreg.maths.persistence import explained_share
from daskreg.maths.scores import ErrorShape, count_true, response_to_unrest
from daskreg.maths.smoothing import choose_smoothing
from daskreg.maths.tensor import Array

# The evidence and its prior count equally at this many: a cell's errors for its scale, and independent
# forecasts for the shape.
_PRIOR_ERRORS, _PRIOR_FORECASTS = 100, 4
_ERRORS_FOR_A_SHAPE, _MOST_ERRORS = 1000, 20_000
_MOST_EXPLAINED = 0.8


def fit_spread(
    training: Training, terms: Terms, memory: Memory, trials: list[Trial], weights: Array, fitted: FittedModel | None
) -> Spread:
    """A cell's scale is its mean absolute error, shrunk towards what its errors in sample lead one to expect.

    The shape is that of each trial's errors over the scale that was known before it, so it also holds the error
    of the scale itself. A Bayesian model's predictive distribution takes the place of both.
    """
    schema, window, probes = training.record.series.schema, terms.window, training.record.schedule.probes
    variable = schema.variable[: schema.target_cells]
    expected, growth = _expected(window, memory)
    sizes = _sizes(training)
    spread = replace(Spread.normal(expected), growth=growth, sizes=sizes)
    if not trials:
        return spread

    left = np.ones_like(expected) if fitted is None else _left_by_model(fitted, weights[-1], expected)
    priors = np.array([_expected(window, trial.memory)[0] * left[:, probes] for trial in trials])
    probed = replace(spread, growth=growth[:, probes], sizes=Sizes(sizes.mean[probes], sizes.season.take(probes, 1)))
    errors = [trial.errors(weights.take(probes, 2)) for trial in trials]
    for error, trial in zip(errors, trials, strict=True):
        error /= probed.widening(terms, trial.history)
    sums = np.array([np.abs(error, out=scratch(error.shape, error.dtype)).sum(0) for error in errors])
    counts = np.array([count_true(trial.seen) for trial in trials])
    membership = np.eye(variable.max() + 1)[variable[probes]]
    made, foreseen = sums.sum(0) @ membership, (counts * priors).sum(0) @ membership
    ratio = np.divide(made, foreseen, out=np.full_like(made, np.sqrt(2 / np.pi)), where=made * foreseen > 0)
    if fitted is not None and hasattr(fitted.model, "chains"):
        # The posterior takes the cycle and the trend as known. The trials show what their errors add.
        quantiles = np.maximum(ratio * np.sqrt(np.pi / 2), 1)[..., None] * ErrorShape.normal().quantiles
        spread = replace(spread, scale=expected * _unresolved(training), predictive=fitted.model.predictive_)
        return replace(spread, variable=variable, quantiles=quantiles)
    before, scale = priors * ratio[:, variable[probes]], expected * left * ratio[:, variable]
    if len(probes) == len(variable):
        scale = _with_own_errors(scale, sums.sum(0), counts.sum(0))
        before = _with_own_errors(before, sums.cumsum(0) - sums, counts.cumsum(0) - counts)

    final = scale[:, probes]
    for error, earlier in zip(errors, before, strict=True):
        # A cell that hardly varied before a trial would otherwise set the tails of all the others.
        error /= np.where(final > 0, np.maximum(earlier, final / 3), 1).astype(error.dtype)
    assert probed.sizes is not None
    unrest = [probed.sizes.unrest(terms, trial.history) for trial in trials]
    found = [_shapes(errors, unrest, trials, np.flatnonzero(cells * final.all(0))) for cells in membership.T]
    shapes, responses = (np.stack(part, 1) for part in zip(*found, strict=True))
    forecasts = len(np.unique(np.concatenate([trial.history.steps for trial in trials]) // window.horizon))
    trust, usual = forecasts / (forecasts + _PRIOR_FORECASTS), ErrorShape.student(forecasts + _PRIOR_FORECASTS)
    quantiles = trust * shapes + (1 - trust) * usual.quantiles / ratio[..., None]
    return replace(spread, scale=scale, variable=variable, quantiles=quantiles, response=responses[:, variable])


def _expected(window: Window, memory: Memory) -> tuple[Array, Array]:
    """The standard deviation of persistence's errors in its own sample, and their `Spread.growth`."""
    targets = memory.weights.shape[3]
    explained = explained_share(window, memory.correlation[:, :targets], memory.weights[0])
    return np.sqrt(memory.variance[:targets] * (1 - explained)), explained / (1 - explained)


def _left_by_model(fitted: FittedModel, weight: Array, expected: Array) -> Array:
    """The share of the `expected` error that remains in each cell once the model's forecast is added."""
    origins, patterns = fitted.problem.origins, fitted.problem.compression.patterns
    origins = origins[:: 1 + len(origins) // _ERRORS_FOR_A_SHAPE]
    features = fitted.problem.predict(fitted.model.regression_.predict, origins).swapaxes(0, 1)
    products = (features.mT @ features / features.shape[1]).astype(patterns.dtype)
    explained = np.array([np.einsum("kc,kc->c", lead @ patterns, patterns) for lead in products]) * weight**2
    share = np.divide(explained, expected**2, out=np.zeros_like(expected), where=expected > 0)
    return np.asarray(np.sqrt(1 - share.clip(0, _MOST_EXPLAINED)))


def _with_own_errors(prior: Array, sums: Array, counts: Array) -> Array:
    return np.asarray((sums + _PRIOR_ERRORS * prior) / (counts + _PRIOR_ERRORS))


def _shapes(errors: list[Array], unrest: list[Array], trials: list[Trial], cells: Array) -> tuple[Array, Array]:
    """By lead, the quantiles of some cells' standardised errors and their response to unrest.

    Where errors are few, the leads share them.
    """
    cells = cells[:: 1 + len(cells) * sum(map(len, errors)) // _MOST_ERRORS]
    standard, recent, seen = (
        np.concatenate([part[..., cells] for part in parts]) for parts in (errors, unrest, [t.seen for t in trials])
    )
    recent, leads = np.broadcast_to(recent, standard.shape), np.arange(standard.shape[1])
    shared = seen.sum() < _ERRORS_FOR_A_SHAPE * len(leads)
    shapes, responses = [], []
    for group in [leads] if shared else leads:
        values, levels = standard[:, group][seen[:, group]], recent[:, group][seen[:, group]]
        responses.append(response_to_unrest(abs(values), levels))
        shapes.append(ErrorShape.of(values / (1 + responses[-1] * levels)).quantiles)
    return np.array(shapes)[leads * ~shared], np.array(responses)[leads * ~shared]


def _sizes(training: Training) -> Sizes:
    """The usual size of the anomalies, whose seasonal cycle is smoothed like that of the values."""
    record, recipe = training.record, training.recipe
    targets, rows = record.series.schema.target_cells, record.schedule.sample
    variable, edges = record.series.schema.variable[:targets], np.searchsorted(rows, record.schedule.edges)
    sizes, design = abs(training.sample[..., :targets]), recipe.cycle.design(record.series.steps[rows])
    spans = [
        CycleMoments.of(design[start:stop].repeat(sizes.shape[1], 0), sizes[start:stop].reshape(-1, targets))
        for start, stop in pairwise(np.unique(edges))
    ]
    # A cycle that was seen less than twice could make a calm spell into a calm season, and its intervals too narrow.
    smoothing = choose_smoothing(recipe.cycle, spans, variable, recipe.seasonal, False, np.ptp(record.series.steps) / 2)
    total = sum(spans[1:], spans[0])
    mean, coefficients = total.means, fit_cycle(recipe.cycle, total, smoothing, variable)
    return Sizes(mean, np.where(mean > 0, coefficients / np.where(mean > 0, mean, 1), np.eye(recipe.cycle.size, 1)))


def _unresolved(training: Training) -> Array:
    """The share of each cell's standard deviation that lies outside the features."""
    assert training.compression is not None
    patterns = training.compression.patterns
    count, targets = patterns.shape
    rows = np.nan_to_num(training.sample[..., :targets].reshape(-1, targets), posinf=0, neginf=0)
    rest = rows - rows @ training.compression.projection[:targets, :count] @ patterns
    squares = (rows**2).sum(0)
    return np.asarray(np.sqrt((rest**2).sum(0) / np.where(squares > 0, squares, 1)))
