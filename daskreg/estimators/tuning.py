"""From the ranks and ridges that the user allows, to the ones that the moments support."""

from dataclasses import dataclass
from math import prod

from daskreg.engine.threads import thread_map
from daskreg.errors import InputError
from daskreg.estimators.fit_space import FitSpace
from daskreg.estimators.settings import within
from daskreg.maths.holrr import output_factor
from daskreg.maths.moments import Moments
from daskreg.maths.search import Search, search
from daskreg.maths.tally import BETWEEN_FOLDS
from daskreg.maths.validation import Candidates, is_searched

# Below this many entries in the moments, starting threads costs more than it saves.
_THREADED_SIZE = 1 << 15


@dataclass(frozen=True)
class Choice:
    rank: tuple[int | None, ...]
    ridge: float
    search: Search | None = None


def choose(
    space: FitSpace, total: Moments, candidates: Candidates, ridges: list[float] | None, fit_intercept: bool
) -> Choice:
    """Cross-validate whatever is not fixed. `total` pools the folds of `space`."""
    candidates = _supported(candidates, total)
    if ridges is not None and len(ridges) == 1 and not any(map(is_searched, candidates)):
        return Choice(tuple(ranks and ranks[0] for ranks in candidates), ridges[0])  # type: ignore[misc]
    # The mean eigenvalue, counted in the same way for the primal and dual forms.
    width = len(total.sxx) if space.basis and space.basis.landmarks else prod(space.inputs.feature_shape)
    scale = float(total.sxx.trace()) / min(width, total.count) or 1.0
    if total.count == 1:
        return Choice(tuple(ranks and ranks[0] for ranks in candidates), ridges[0] if ridges else scale)  # type: ignore[misc]
    if len(set(space.folds) - {BETWEEN_FOLDS}) < 2:
        raise InputError(
            "Choosing the rank or ridge needs samples in at least two folds, and these moments have one, as after a "
            "fit with both given or with gaps in Y imputed. Give both as numbers, or fit again with them 'auto'."
        )
    cells = space.outputs.valid_cells
    lost = 0.0 if space.outputs.variance is None else space.outputs.variance - total.y_squares.sum() / total.weight
    found = search(
        space.folds,
        candidates,
        ridges,
        ridge_scale=scale,
        fit_intercept=fit_intercept,
        cells=cells,
        unexplained=max(lost, 0.0) / cells,
        map_=thread_map if total.sxx.size + total.sxy.size > _THREADED_SIZE else map,
    )
    return Choice(found.rank, found.ridge, found)


def _supported(candidates: Candidates, total: Moments) -> Candidates:
    first, *outputs = candidates
    if first is not None and is_searched(first):
        # Further components add nothing, so they need not be tried.
        first = within(first, max(first[0], min(*total.sxy.shape, total.count)))
    supported = [first]
    for axis, (ranks, size) in enumerate(zip(outputs, total.modes.shape, strict=True)):
        if ranks is None or (axis not in total.grams and ranks[0] >= size):
            supported.append(None)
        elif axis in total.grams:
            available = total.grams[axis].shape[2]
            if ranks[0] > available:
                raise InputError(
                    f"These moments hold {available} directions of Y's mode {axis + 1}, too few for a rank of "
                    f"{ranks[0]}. Fit again at that rank."
                )
            supported.append(within(ranks, available))
        else:
            raise InputError(
                f"These moments lack the Gram matrix of Y's mode {axis + 1}, because the model that took them did "
                "not reduce that mode. Fit again from the data."
            )
    return supported


def variance_kept(space: FitSpace, total: Moments) -> dict[str, float]:
    """The share of X's and of Y's variance that the fit could see: 1 unless the strategy is approximate."""
    kept = {"X": 1.0, "Y": 1.0}
    y_squares = float(total.y_squares.sum())
    for name, encoding, squares in (("X", space.inputs, total.sxx.trace()), ("Y", space.outputs, y_squares)):
        if encoding.variance:
            kept[name] = min(1.0, float(squares) / total.weight / encoding.variance)
    for axis, probe in (total.modes.probes or {}).items():
        kept["Y"] = min(kept["Y"], float(output_factor(total, axis, probe.shape[1])[0].sum()) / (y_squares or 1.0))
    return kept
