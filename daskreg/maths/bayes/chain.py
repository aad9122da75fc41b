"""A chain as a series of segments, each a pure function of the one before it and of its own seed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import pi

import numpy as np

from daskreg.maths.bayes.canonical import identified_rank
from daskreg.maths.bayes.draws import Draws
from daskreg.maths.bayes.gibbs import sweep
from daskreg.maths.bayes.model import State, TuckerProblem
from daskreg.maths.bayes.starts import dispersed_start, is_stranded
from daskreg.maths.bayes.statistics import aligned
from daskreg.maths.bayes.units import Units
from daskreg.maths.tensor import Array

SEGMENT_SWEEPS = 100
# Large draws are thinned towards this many values a sweep, but never to fewer than `_FEWEST_KEPT` a chain.
_VALUES_PER_SWEEP = 2048
_FEWEST_KEPT = 25
# Once the ranks have been found, column moves need not be tried so often.
_CLIMBING_SWEEPS, _LATER_EFFORT = 200, 0.5


@dataclass(frozen=True)
class Monitors:
    """Identifiable quantities to follow: the k-th is inputs[k] · B · outputs[k] + offsets[k]."""

    inputs: Array
    outputs: Array
    offsets: Array

    def of(self, draws: Draws, input_modes: int) -> Array:
        blocks = draws.blocks((self.inputs.size + self.outputs.size) // 4)
        values = [block.between(self.inputs, self.outputs, input_modes) for block in blocks]
        monitored: Array = np.concatenate(values) + self.offsets
        return monitored


@dataclass(frozen=True)
class Record:
    """`trace` has every sweep. `draws` has the coefficients of those sweeps that are `kept`."""

    trace: dict[str, Array]
    draws: Draws
    kept: Array
    stride: int


@dataclass(frozen=True)
class Segment:
    """Warm-up leaves no record."""

    state: State
    record: Record | None = None


@dataclass(frozen=True)
class Sampler:
    """All that a worker needs. Sweeps are numbered from −`warmup`, so that the draws count from 0."""

    problem: TuckerProblem
    units: Units
    pilot: State
    monitors: Monitors
    seed: int
    warmup: int
    draws: int

    def spans(self) -> list[range]:
        phases = (-self.warmup, 0), (0, self.draws)
        return [
            range(start, min(start + SEGMENT_SWEEPS, last))
            for first, last in phases
            for start in range(first, last, SEGMENT_SWEEPS)
        ]

    def __call__(self, chain: int, span: range, previous: Segment | None) -> Segment:
        rng = np.random.default_rng([self.seed, chain + 1, span.start + self.warmup])
        state = dispersed_start(self.problem, self.pilot, chain, rng) if previous is None else previous.state
        state = _row_major(state)
        problem = replace(self.problem, statistics=aligned(self.problem.statistics))
        states, errors = [], []
        effort = 1.0 if span.start < min(0, _CLIMBING_SWEEPS - self.warmup) else _LATER_EFFORT
        for index in span:
            state, squared_error = sweep(state, problem, rng, effort)
            if index == -(self.warmup // 2) < 0 and is_stranded(state, squared_error, self.pilot, problem):
                state = _row_major(self.pilot)
            if span.start >= 0:
                states.append(state)
                errors.append(squared_error)
        return Segment(state, self._record(span, states, np.array(errors)) if states else None)

    def _record(self, span: range, states: Sequence[State], squared_errors: Array) -> Record:
        draws, problem = self.units.draws(states), self.problem
        variances, ranks = np.array([s.noise_variance for s in states]), np.array([s.rank for s in states])
        deviances = problem.observations * np.log(2 * pi * variances) + squared_errors / variances
        trace = {
            "noise_variance": variances * self.units.y_scale**2,
            "rank": identified_rank(ranks, problem.min_rank),
            "monitored": self.monitors.of(draws, len(problem.statistics.input_shape)),
            "log_likelihood": -deviances / 2,
        }
        stride = self._stride(ranks)
        kept = np.arange(span.start, span.stop) % stride == 0
        return Record(trace, draws[kept], kept, stride)

    def _stride(self, ranks: Array) -> int:
        """A power of two, so that what a longer stride keeps is among what a shorter one kept."""
        values = (ranks.prod(1) + ranks @ self.problem.shape).max()
        wanted = min(2 * values // _VALUES_PER_SWEEP, self.draws // _FEWEST_KEPT)
        return 1 << int(max(wanted, 1)).bit_length() - 1

    def collect(self, chains: Sequence[Sequence[Segment]]) -> Record:
        """One record of whole chains, thinned alike. Its `trace` and `kept` are shaped (chain, draw, ...)."""
        records = [segment.record for chain in chains for segment in chain if segment.record is not None]
        trace = {name: np.concatenate([record.trace[name] for record in records]) for name in records[0].trace}
        stride = max(self._stride(trace["rank"]), *(record.stride for record in records))
        kept = np.tile(np.arange(self.draws) % stride == 0, len(chains))
        by_record = np.split(kept, np.cumsum([len(record.kept) for record in records[:-1]], dtype=int))
        draws = Draws.join([r.draws[wanted[r.kept]] for r, wanted in zip(records, by_record, strict=True)])
        trace = {name: values.reshape(len(chains), self.draws, *values.shape[1:]) for name, values in trace.items()}
        return Record(trace, draws, kept.reshape(len(chains), -1), stride)


def _row_major(state: State) -> State:
    """Rounding follows the memory layout, which a checkpoint or a transfer may have changed."""
    return State(state.core.copy(), tuple(factor.copy() for factor in state.factors), *state.variances)
