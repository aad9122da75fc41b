"""Reading a Tucker model's `rank`, `noise` and `prior` against the modes of the data."""

from dataclasses import dataclass, replace

import numpy as np

from daskreg.errors import InputError, TooLargeError
from daskreg.estimators.priors import NoiseSetting, Prior, by_mode, check_prior, checked_covariance, stated_normal
from daskreg.estimators.settings import Rank, check_choice, rank_ranges, within
from daskreg.labels.axes import Axes
from daskreg.labels.layout import Layout
from daskreg.maths.bayes.model import InverseGamma
from daskreg.maths.bayes.noise import ModeCovariance, Noise, independent_noise
from daskreg.maths.bayes.units import Specification
from daskreg.maths.tensor import Array, Shape

NOISE_CHOICES = ("separable", "iid")

# Where X has several modes, each sweep factorises a matrix with a row for every entry of an input factor.
_LARGEST_SEARCHED_FACTOR, _LARGEST_FACTOR = 2048, 8192


def tucker_modes(x_layout: Layout, y_layout: Layout) -> tuple[Axes, Axes]:
    """The modes of X, with "_in" after a name that Y has too, and those of Y. A single value has one mode."""
    inputs, outputs = (
        layout.modes if layout.shape else Axes((name,), (1,), layout.modes.coords)
        for layout, name in ((x_layout, "input"), (y_layout, "output"))
    )
    return inputs.renamed(y_layout.cells.names() | outputs.names() | set(y_layout.variables), "_in"), outputs


@dataclass(frozen=True)
class Settings:
    """`specification` is for the cells as the user gave them."""

    names: tuple[str, ...]
    sizes: Shape
    input_modes: int
    specification: Specification
    variables_noise_is_given: bool
    is_stated: bool

    @classmethod
    def read(
        cls, rank: Rank, noise: NoiseSetting, prior: Prior | None, x_layout: Layout, y_layout: Layout
    ) -> "Settings":
        inputs, outputs = tucker_modes(x_layout, y_layout)
        names, sizes = inputs.dims + outputs.dims, inputs.shape + outputs.shape
        ranks, prior = rank_ranges(rank, names, sizes), check_prior(prior)
        lowest = tuple(allowed[0] for allowed in ranks)
        entries = zip(by_mode(prior.factors, names, "The prior's factors"), names, sizes, ranks, strict=True)
        factors = tuple(
            stated_normal(normal, [allowed], (size, allowed[0]), f"the factor of {name!r}")
            for normal, name, size, allowed in entries
        )
        specification = Specification(
            min_rank=lowest,
            max_rank=tuple(allowed[-1] for allowed in ranks),
            noise=_given_noise(noise, outputs),
            factor_priors=factors,
            core_prior=stated_normal(prior.core, ranks, lowest, "the core"),
            noise_variance_prior=None if prior.noise_variance is None else InverseGamma(*prior.noise_variance),
            rank_odds=float(prior.rank_odds),
        )
        given = [] if isinstance(noise, str) else by_mode(noise, outputs.dims, "noise")
        last_is_given = bool(given) and given[-1] is not None
        return cls(names, sizes, len(inputs.dims), specification, last_is_given, any(factors) or bool(given))

    def for_features(self, shape: Shape, x_gain: Array | None, y_gain: Array | None) -> Specification:
        """For the tensor that is fitted: projected to `shape`, or with a Dataset's variables times their gains."""
        stated, inputs = self.specification, self.input_modes
        bounds = zip(stated.min_rank, stated.max_rank, shape, strict=True)
        ranks = [within(range(lowest, highest + 1), size) for lowest, highest, size in bounds]
        for mode in range(inputs if inputs > 1 else 0):
            if shape[mode] * ranks[mode][0] > _LARGEST_FACTOR:
                raise TooLargeError(
                    f"The factor of {self.names[mode]!r} would have {shape[mode] * ranks[mode][0]:,} entries, and an "
                    f"input factor can have {_LARGEST_FACTOR:,}. Lower its rank, or set input_rank."
                )
            ranks[mode] = within(ranks[mode], max(ranks[mode][0], _LARGEST_SEARCHED_FACTOR // shape[mode]))
        specification = replace(stated, min_rank=tuple(r[0] for r in ranks), max_rank=tuple(r[-1] for r in ranks))
        if not self.is_stated:
            return replace(specification, noise=stated.noise and independent_noise(shape[inputs:]))
        if shape != self.sizes:
            raise InputError("A stated prior or noise covariance needs the cells themselves, not their projection.")
        factors, noise = list(stated.factor_priors), stated.noise
        for mode, gain in ((inputs - 1, None if x_gain is None else 1 / x_gain), (-1, y_gain)):
            if gain is not None and (normal := factors[mode]) is not None:
                factors[mode] = normal.mapped(np.diag(gain))
        if noise is not None and y_gain is not None and self.variables_noise_is_given:
            noise = (*noise[:-1], replace(noise[-1], scales=noise[-1].scales * y_gain))
        return replace(specification, factor_priors=tuple(factors), noise=noise)


def _given_noise(noise: NoiseSetting, outputs: Axes) -> Noise | None:
    if isinstance(noise, str):
        check_choice(noise, "noise", NOISE_CHOICES)
        return independent_noise(outputs.shape) if noise == "iid" else None
    return tuple(
        ModeCovariance.of(
            np.ones(size) if entry is None else checked_covariance(entry, size, f"The noise covariance of {name!r}")
        )
        for entry, name, size in zip(by_mode(noise, outputs.dims, "noise"), outputs.dims, outputs.shape, strict=True)
    )
