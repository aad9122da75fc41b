"""Starting points for the search and for the chains."""

from collections.abc import Callable
from math import prod, sqrt

import numpy as np
from numpy.random import Generator

from daskreg.maths.bayes.ascent import ascend
from daskreg.maths.bayes.conditionals import CoreDesign, Gram
from daskreg.maths.bayes.gaussian import Gaussian
from daskreg.maths.bayes.matrices import orthonormal
from daskreg.maths.bayes.model import State, TuckerProblem
from daskreg.maths.grams import mode_gram
from daskreg.maths.linalg import gram_eigenpairs
from daskreg.maths.tensor import Array, Shape

# Pruning from here finds ranks more surely than growing from one, and the sweeps are still cheap.
_GENEROUS_RANK = 8
_LONGEST_GRAM, _SPARE_PROBES = 256, 32
_CHANCE_DEVIANCE = 50


def generous_rank(problem: TuckerProblem) -> Shape:
    return clip_rank([_GENEROUS_RANK] * len(problem.shape), problem)


def clip_rank(rank: list[int], problem: TuckerProblem) -> Shape:
    return tuple(np.clip(rank, problem.min_rank, problem.max_rank).tolist())


def spectral_start(problem: TuckerProblem, rank: Shape) -> State:
    """The leading directions of XᵀY. Nothing is left to chance, so rounding cannot lead to another optimum."""
    cross, bases = problem.statistics.cross(), []
    for mode, (size, count) in enumerate(zip(problem.shape, rank, strict=True)):
        sketched = size > max(_LONGEST_GRAM, count + _SPARE_PROBES)
        probe = np.random.default_rng(0).standard_normal((size, count + _SPARE_PROBES)) if sketched else None
        bases.append(gram_eigenpairs(mode_gram(cross, mode, probe), probe, count)[1])
    return _start_from(problem, bases, lambda posterior: posterior.mean())


def dispersed_start(problem: TuckerProblem, pilot: State, chain: int, rng: Generator) -> State:
    """Chains start in turn at, below, above and around the rank of the `pilot`.

    Ambiguous ranks mix slowly, and only chains that approach them from both sides can reveal that.
    """
    estimate = pilot.rank
    below = [(rank + 1) // 2 for rank in estimate]
    above = [rank + 2 for rank in estimate]
    around = rng.integers(below, above, endpoint=True).tolist()
    rank = clip_rank((list(estimate), below, above, around)[chain % 4], problem)
    cross, bases = problem.statistics.cross(), []
    for mode, shape in enumerate(zip(problem.shape, rank, strict=True)):
        # Random directions, drawn towards the leading ones by one step of the power method.
        bases.append(orthonormal(mode_gram(cross, mode, orthonormal(rng.standard_normal(shape)))))
    return _start_from(problem, bases, lambda posterior: posterior.draw(rng))


def is_stranded(state: State, squared_error: float, pilot: State, problem: TuckerProblem) -> bool:
    """Whether a chain at the rank of the `pilot` fits so much worse that its mode can hold no probability.

    Below the rank that the data have, each choice of components to leave out is a mode. A draw's deviance exceeds
    that of its mode by about the number of parameters.
    """
    if state.rank != pilot.rank:
        return False
    parameters = state.core.size + sum(factor.size for factor in state.factors)
    excess = squared_error / ascend(pilot, problem).state.noise_variance - problem.observations
    return excess > 3 * parameters + _CHANCE_DEVIANCE


def _start_from(problem: TuckerProblem, bases: list[Array], choose_core: Callable[[Gaussian], Array]) -> State:
    """With each of the orthonormal `bases` at the scale of its prior."""
    variances, inputs = problem.prior.isotropic_variances, len(problem.statistics.input_shape)
    factors = [basis * sqrt(len(basis) * variances.get(mode, 1 / len(basis))) for mode, basis in enumerate(bases)]
    core_variance = 1 / prod(basis.shape[1] for basis in bases)
    reduced = problem.statistics.on_inputs(factors[:inputs]).on_outputs(factors[inputs:])
    design = CoreDesign(reduced.cross(), (Gram(reduced.gram()), *map(Gram.of, factors[inputs:])))
    core = choose_core(design.posterior(problem.prior.core or core_variance, 1.0))
    return State(core, tuple(factors), 1.0, core_variance)
