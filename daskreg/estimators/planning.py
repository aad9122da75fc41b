"""Choosing how to fit from shapes and memory alone, before any data is read."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from math import ceil, prod

import numpy as np

from daskreg.engine.scheduler import available_resources
from daskreg.engine.segments import AnyArray
from daskreg.errors import InputError, TooLargeError
from daskreg.estimators.dual import HELD_BYTES
from daskreg.estimators.footprint import Footprint, Pass, chunk_advice
from daskreg.estimators.problem import Problem
from daskreg.estimators.settings import InputRank, check_choice, within
from daskreg.estimators.survey import Projection
from daskreg.maths.tensor import Shape

# Past these sizes the cubic cost of an exact factorisation outweighs the rest of a fit.
_LARGEST_EXACT = 8192
_LARGEST_CROSS_PRODUCTS = 1 << 27
_LONG_MODE, _LONG_SEARCHED_MODE = 4096, 2048
_SMALLEST_DUAL = 256
_INPUT_SHARE, _OUTPUT_SHARE = 0.99, 0.999
_CROSS_PRODUCT_BUDGET = 1 << 24
_INPUT_SKETCH, _OUTPUT_SKETCH = 512, 256
_ALWAYS_FITS = 1 << 20


@dataclass(frozen=True)
class Needs:
    """What a model asks of the pass over the data.

    Attributes
    ----------
    output_ranks : the ranks that each mode of Y may take, or None where its Gram is not wanted.
    input_ranks : the projection of X's modes that the user asked for, and `input_share` of its variance.
    full_outputs : whether Y's whole Q x Q matrix is wanted.
    input_budget : the most features that an automatic projection of X keeps.
    largest_exact, allow_dual : the most features, or samples, that X may have unprojected.
    landmarks : for a kernel model, the number of features that take the place of X.
    """

    output_ranks: tuple[range | None, ...]
    fit_intercept: bool = True
    strategy: str = "auto"
    input_ranks: tuple[range, ...] | None = None
    input_share: float | None = None
    full_outputs: bool = False
    input_budget: int = 1024
    largest_exact: int = _LARGEST_EXACT
    allow_dual: bool = True
    landmarks: int | None = None

    @property
    def gram_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, ranks in enumerate(self.output_ranks) if ranks is not None)

    def name(self, route: "Route", samples: int) -> str:
        """What the strategy of `route` is called."""
        if self.landmarks is None:
            return route.strategy
        return "nystrom" if self.landmarks < samples else "kernel" if route.strategy == "primal" else route.strategy


@dataclass(frozen=True)
class Route:
    """One way to fit. The sketches give the probe's width for each mode too long for its Gram."""

    dual: bool = False
    x_projection: Projection | None = None
    y_projection: Projection | None = None
    x_sketches: dict[int, int] = field(default_factory=dict)
    y_sketches: dict[int, int] = field(default_factory=dict)

    def holds_outputs(self, y: AnyArray) -> bool:
        """The dual form's moments are larger than the Y that they are of, so it is Y that is sent."""
        return self.dual and (self.y_projection is None or y.nbytes <= HELD_BYTES)

    @property
    def strategy(self) -> str:
        if self.x_sketches or self.y_sketches:
            return "randomized"
        return "projected" if self.x_projection or self.y_projection else "dual" if self.dual else "primal"


def check_strategy(strategy: str, input_rank: InputRank) -> None:
    check_choice(strategy, "strategy", ("auto", "primal", "dual", "projected"))
    if input_rank is not None and strategy in ("primal", "dual"):
        raise InputError(f"input_rank asks for a projection, which strategy={strategy!r} rules out.")


def choose_route(problem: Problem, needs: Needs) -> Route:
    """The most exact route that fits. If none does, say so before any data is read."""
    routes = _routes(problem, needs)
    data = problem.data
    if max(data.x.size, data.y.size, prod(data.x.shape[1:]) ** 2, (needs.landmarks or 0) ** 2) < _ALWAYS_FITS:
        return next(routes)
    route, footprint = best_route(problem, needs)
    if not footprint.fits:
        advice = [*chunk_advice(problem, footprint), *remedies(needs)]
        raise TooLargeError(f"{footprint.shortfall(needs.name(route, len(data.x)))} {' '.join(advice)}")
    return route


def remedies(needs: Needs) -> list[str]:
    if needs.landmarks is not None:
        return ["Use fewer landmarks, or more memory."]
    if needs.strategy in ("primal", "dual"):
        return ["Leave strategy='auto', which projects what does not fit, or use more memory."]
    return ["Lower rank or input_rank, use smaller chunks, or give each worker more memory or fewer threads."]


def best_route(problem: Problem, needs: Needs) -> tuple[Route, Footprint]:
    """The first route that fits or, failing that, the one that comes closest."""
    tried = []
    for route in _routes(problem, needs):
        tried.append((route, estimate(problem, needs, route)))
        if tried[-1][1].fits:
            return tried[-1]
    return min(tried, key=lambda candidate: candidate[1].load)


def _routes(problem: Problem, needs: Needs) -> Iterator[Route]:
    """Routes from the most exact to the most frugal."""
    x_shape, y_shape = problem.data.x_layout.shape, problem.data.y_layout.shape
    samples, inputs = len(problem.data.x), needs.landmarks or prod(x_shape)
    asked = needs.input_ranks is not None or needs.strategy == "projected"
    dual = needs.strategy == "dual" or (
        needs.strategy == "auto" and needs.allow_dual and inputs > max(samples, _SMALLEST_DUAL)
    )
    width = samples if dual else inputs
    forced = needs.strategy in ("primal", "dual")
    y_sketches = _sketches(y_shape, needs.output_ranks, _OUTPUT_SKETCH)
    # A model that cuts Y's modes down anyway loses little if that comes first.
    unwieldy = needs.gram_axes and _fold_count(problem) * width * prod(y_shape) > _LARGEST_CROSS_PRODUCTS
    if not asked and (forced or (width <= needs.largest_exact and not unwieldy)):
        yield Route(dual, y_sketches=y_sketches)
        if forced and needs.landmarks is None:
            return

    x_ranks = needs.input_ranks or tuple(range(1, size + 1) for size in x_shape)
    y_ranks = tuple(ranks or range(1, size + 1) for ranks, size in zip(needs.output_ranks, y_shape, strict=True))
    for halvings in range(7):
        budget = max(1, needs.input_budget >> halvings)
        route, features = Route(dual), width
        if asked or (width > 2 * budget and not forced):
            sketches = _sketches(x_shape, x_ranks, min(budget, _INPUT_SKETCH >> halvings), projecting=True)
            room = needs.largest_exact >> halvings if needs.input_share else budget
            projection = Projection(_narrowed(x_ranks, sketches), needs.input_share or _INPUT_SHARE, room)
            route, features = Route(x_projection=projection, x_sketches=sketches), projection.most_features
        if asked and not halvings:
            yield replace(route, y_sketches=y_sketches)
        room = max(1, (_CROSS_PRODUCT_BUDGET >> halvings) // features)
        if prod(y_shape) <= room:
            yield replace(route, y_sketches=_sketches(y_shape, needs.output_ranks, _OUTPUT_SKETCH >> halvings))
        else:
            sketches = _sketches(y_shape, y_ranks, _OUTPUT_SKETCH >> halvings, projecting=True)
            projection = Projection(_narrowed(y_ranks, sketches), _OUTPUT_SHARE, room)
            yield replace(route, y_projection=projection, y_sketches=sketches)


def _fold_count(problem: Problem) -> int:
    return 1 if problem.folds is None else problem.folds.count + bool(problem.folds.gap)


def _sketches(shape: Shape, ranks: tuple[range | None, ...], width: int, projecting: bool = False) -> dict[int, int]:
    """Twice the rank that is asked for keeps the last wanted vectors accurate."""
    return {
        axis: max(width, 2 * allowed[0])
        for axis, (size, allowed) in enumerate(zip(shape, ranks, strict=True))
        if allowed is not None
        and size > (_LONG_SEARCHED_MODE if len(allowed) > 1 and not projecting else _LONG_MODE)
        and 4 * allowed[0] < size
    }


def _narrowed(ranks: tuple[range, ...], sketches: dict[int, int]) -> tuple[range, ...]:
    return tuple(within(allowed, sketches.get(axis, allowed[-1])) for axis, allowed in enumerate(ranks))


def estimate(problem: Problem, needs: Needs, route: Route) -> Footprint:
    """The passes that `route` makes, and the memory of the largest."""
    data, resources = problem.data, available_resources()
    x, y, samples = data.x, data.y, len(data.x)
    passes, held = [], 0
    x_reads = y_reads = 1
    inputs = needs.landmarks or prod(data.x_layout.shape)

    def gram_size(shape: Shape, axes: Shape, sketches: dict[int, int], variables: Shape) -> int:
        return sum(shape[axis] * sketches.get(axis, shape[axis]) for axis in axes) * max(1, len(variables))

    if route.dual:
        inputs = samples
        held = int(x.nbytes) if x.nbytes <= HELD_BYTES else 0
        x_reads = 1 if held else 3
        passes.append(Pass([] if held else [x], 8 * samples**2, shuffled=not held))
        passes.append(Pass([x], 0, constant_bytes=held))
        if route.holds_outputs(y):
            passes.append(Pass([y], 0, constant_bytes=int(y.nbytes)))
            held, y = held + int(y.nbytes), np.broadcast_to(np.zeros((), y.dtype), y.shape)
    elif needs.landmarks:
        held, x_reads, y_reads = 3 * 8 * needs.landmarks * prod(data.x_layout.shape), 3, 2
    for side, projection, sketches in (
        ("X", route.x_projection, route.x_sketches),
        ("Y", route.y_projection, route.y_sketches),
    ):
        array, layout = (x, data.x_layout) if side == "X" else (y, data.y_layout)
        axes = tuple(sketches)
        if projection is not None:
            axes = tuple(axis for axis, ranks in enumerate(projection.ranks) if ranks[0] < layout.shape[axis])
        if projection is not None or sketches:
            size = 8 * gram_size(layout.shape, axes, sketches, layout.widths)
            passes.append(Pass([array], size, constant_bytes=2 * size * bool(sketches)))
            reads = 1 + (projection is not None) + bool(sketches)
            x_reads, y_reads = (reads, y_reads) if side == "X" else (x_reads, reads)
    if route.x_projection is not None:
        inputs = route.x_projection.most_features
    outputs, grams = prod(data.y_layout.shape), 0
    if route.y_projection is None:
        grams = gram_size(data.y_layout.shape, needs.gram_axes, route.y_sketches, data.y_layout.widths)
    else:
        outputs = route.y_projection.most_features

    square, cross, extra = 8 * inputs**2, 8 * inputs * outputs, 8 * (grams + needs.full_outputs * outputs**2)
    folds = _fold_count(problem)
    interleaved = problem.folds is not None and problem.folds.by_row is not None
    flops = inputs**2 + 2 * inputs * outputs
    passes.append(Pass([y] if route.dual else [x, y], square + cross + extra, flops, folds, interleaved, 8 * inputs))
    if folds == 1:
        solving = 7 * square + 3 * cross + 4 * extra
    else:
        solving = (3 * folds + 8) * square + ceil(3.6 * folds + 4) * cross + (folds + 6) * extra
    solving += held + 2 * square * route.dual
    y_reads = 1 if route.holds_outputs(y) else y_reads
    read = int(x_reads * x.nbytes + y_reads * y.nbytes)
    return Footprint.of(passes, max(x_reads, y_reads), read, solving, resources)
