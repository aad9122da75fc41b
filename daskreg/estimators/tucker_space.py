"""From labeled moments to the data of a Tucker model, and from its draws back to the user's cells."""

from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np

from daskreg.errors import InputError, TooLargeError
from daskreg.estimators.fit_space import FitSpace
from daskreg.estimators.labeled_moments import LabeledMoments
from daskreg.estimators.tuning import variance_kept
from daskreg.maths.bayes.canonical import compact_mean, flatten_inputs
from daskreg.maths.bayes.data import Data
from daskreg.maths.bayes.draws import Draws, spread
from daskreg.maths.bayes.long_run import block_contrasts
from daskreg.maths.bayes.noise import Noise, cell_variances
from daskreg.maths.bayes.predictive import Predictive
from daskreg.maths.bayes.statistics import Rows, Sums
from daskreg.maths.encoding import Encoding
from daskreg.maths.linalg import EPSILON, positive_eigenpairs
from daskreg.maths.moments import Moments, marginals, pool, training_moments
from daskreg.maths.regression import Regression
from daskreg.maths.tally import BETWEEN_FOLDS
from daskreg.maths.tensor import Array, Shape, Tucker, mode_products

LARGEST_DUAL = 1 << 26
"""The most values that X, or the coefficient, may have if the sweeps are to work from X itself."""
_RESIDUAL_DRAWS, _TRIAL_INPUTS = 12, 24


@dataclass(frozen=True)
class TuckerSpace:
    """`data` holds the products of `inputs.encode(X) − x_mean` and `outputs.encode(Y) − y_mean`."""

    moments: LabeledMoments
    data: Data
    inputs: Encoding
    outputs: Encoding
    x_mean: Array
    y_mean: Array
    precision: float
    variance_kept: dict[str, float]

    @classmethod
    def of(cls, moments: LabeledMoments, centred: bool) -> "TuckerSpace":
        space = moments.standardise(centred)
        total = training_moments(list(space.folds.values()), centred)
        if total.count < 2 or not total.y_squares.any():
            cause = "there is only 1 sample" if total.count < 2 else "Y is the same in every sample"
            raise InputError(f"A Tucker model estimates the noise, and cannot when {cause}.")
        shape, outputs = space.inputs.feature_shape or (1,), space.outputs
        data, x_mean = _data(space, total, centred)
        blocks = [part for fold, part in space.folds.items() if fold != BETWEEN_FOLDS]
        if found := block_contrasts(blocks, total):
            x, y, freedom = found
            x = x if space.basis is None else space.lift(x.T).T
            contrasts = Rows(x.reshape(-1, *shape), y.reshape(-1, *data.cell_squares.shape))
            data = replace(data, contrasts=contrasts, contrast_freedom=freedom)
            data = replace(data, split=partial(_split, space, blocks, centred))
        if not outputs.factors and not data.varying.all():  # A cell without gain is predicted by its centre.
            outputs = replace(outputs, gain=data.varying.ravel() * (1.0 if outputs.gain is None else outputs.gain))
        return cls(
            moments, data, space.inputs, outputs, x_mean, total.y_mean, total.precision, variance_kept(space, total)
        )

    @property
    def shape(self) -> Shape:
        return self.data.statistics.input_shape + self.data.statistics.output_shape

    def variable_gains(self) -> tuple[Array | None, Array | None]:
        """What each variable of X, and of Y, was multiplied by, where they are Datasets."""
        moments = self.moments
        return (
            _variable_gain(self.inputs, moments.x_root_weight) if moments.x_layout.widths else None,
            _variable_gain(self.outputs, moments.modes.root_weight) if moments.y_layout.widths else None,
        )

    def fingerprint(self) -> list[Array]:
        """A few vectors that any change to the data alters."""
        data, rng = self.data, np.random.default_rng(0)
        probes = [rng.standard_normal((size, 1)) for size in self.shape]
        inputs = len(data.statistics.input_shape)
        across = data.statistics.on_outputs(probes[inputs:]).cross()
        along = data.statistics.on_inputs(probes[:inputs])
        centres = [encoding.centre[spread(len(encoding.centre), 256)] for encoding in (self.inputs, self.outputs)]
        scales = [np.array([value]) for value in (data.samples, data.x_scale)]
        return [across, along.cross(), along.gram(), data.cell_squares, *scales, *centres]

    def regression(self, coefficient: Tucker) -> Regression:
        return self._flat_regression(flatten_inputs(coefficient, len(self.data.statistics.input_shape)))

    def mean_regression(self, mean: Array, draws: Draws) -> Regression:
        """For the `mean` of `draws`. What it leaves out is measured in each cell's own spread."""
        data = self.data
        by_output = data.varying / np.sqrt(np.where(data.varying, data.cell_squares, 1))
        return self._flat_regression(compact_mean(mean, draws, np.sqrt(data.statistics.x_squares()), by_output))

    def _flat_regression(self, coefficient: Tucker) -> Regression:
        if not self.outputs.shape:
            coefficient = Tucker(
                mode_products(coefficient.core, coefficient.factors[1:], 1)[:, 0], coefficient.factors[:1]
            )
        return FitSpace({}, self.inputs, self.outputs).regression(coefficient, self.x_mean, self.y_mean)

    def on_cells(self, coefficient: Tucker) -> Tucker:
        """With any projection multiplied into the factors."""
        inputs = len(self.data.statistics.input_shape)
        outer = (self.inputs.factors or [None] * inputs), (self.outputs.factors or [None] * (len(self.shape) - inputs))
        pairs = zip([*outer[0], *outer[1]], coefficient.factors, strict=True)
        return Tucker(coefficient.core, tuple(inner if basis is None else basis @ inner for basis, inner in pairs))

    def predictive(self, draws: Draws, variances: Array, given: Noise | None, worth: float) -> Predictive:
        """`variances` are the draws' σ². Unless Σ_E is `given`, each cell's noise comes from its own residuals."""
        data, outputs = self.data, self.outputs
        variance, noise = (variances.mean() * cell_variances(given), given) if given else self.residual_noise(draws)
        if outputs.factors:  # What the projection left out is known only in total.
            variance = mode_products(variance, [None if f is None else f**2 for f in outputs.factors])
            kept = data.cell_squares.sum() / self.moments.count
            variance = variance + max((outputs.variance or 0.0) - kept, 0.0) / outputs.valid_cells
        variance = variance.ravel()
        if (inverse_gain := outputs.inverse_gain) is not None:
            own = 0.0 if outputs.factors else marginals(list(self.moments.tally.folds.values()))[3]
            variance = np.where(inverse_gain > 0, variance * inverse_gain**2, own)
        predictive = Predictive(
            inputs=self.inputs,
            outputs=outputs,
            x_mean=self.x_mean,
            y_mean=self.y_mean,
            draws=draws,
            noise_scales=np.sqrt(variances / variances.mean()),
            noise_std=np.sqrt(variance) + 0 * outputs.masked_centre,
            correlation_roots=() if outputs.factors or not outputs.shape else tuple(mode.root for mode in noise),
            intercept_share=np.full(len(variance), (1 - data.samples / self.moments.count) / worth),
            freedom=data.observations if given else data.samples,
        )
        rng = np.random.default_rng(0)
        return predictive.with_leverage(data.typical_inputs(_TRIAL_INPUTS, rng), rng)

    def residual_noise(self, draws: Draws) -> tuple[Array, Noise]:
        return self.data.residual_noise(draws[spread(len(draws), _RESIDUAL_DRAWS)])


def _data(space: FitSpace, total: Moments, centred: bool) -> tuple[Data, Array]:
    """The data behind `total`, and the mean of their inputs."""
    shape = space.inputs.feature_shape or (1,)
    if space.basis is not None:
        rows, x_mean = _equivalent_rows(space, total, shape)
        return Data.of(rows, total, centred), x_mean
    sxx, sxy = total.sxx.reshape(shape * 2), total.sxy.reshape(shape + (total.modes.shape or (1,)))
    return Data.of(Sums(sxx, sxy), total, centred), total.x_mean


def _split(space: FitSpace, blocks: list[Moments], centred: bool) -> tuple[Data, Data]:
    """All blocks but the last, and the last about their means."""
    training = training_moments(blocks[:-1], centred)
    held_out = pool(blocks[-1:], (training.x_mean, training.y_mean))
    return _data(space, training, centred)[0], _data(space, held_out, centred=False)[0]


def _equivalent_rows(space: FitSpace, total: Moments, shape: Shape) -> tuple[Rows, Array]:
    """Rows with the same XᵀX and XᵀY as the weighted, centred samples of the dual form, and X's mean."""
    assert space.basis is not None
    if space.basis.rows is None:
        raise InputError("These are a kernel model's moments, which say nothing of X's modes. Fit from the data.")
    if prod(shape) * max(total.sxy.shape) > LARGEST_DUAL:
        raise TooLargeError("X is too wide for the sweeps to work from it directly. Use strategy='projected'.")
    values, vectors = positive_eigenpairs(total.sxx, 16 * len(total.sxx) * EPSILON)
    if not len(values):
        raise InputError("X is the same in every sample, so there is nothing to fit.")
    lifted = space.lift(np.column_stack([vectors * np.sqrt(values), total.x_mean])).T
    x, y = lifted[:-1], (vectors / np.sqrt(values)).T @ total.sxy
    return Rows(x.reshape(-1, *shape), y.reshape(-1, *(total.modes.shape or (1,)))), lifted[-1].copy()


def _variable_gain(encoding: Encoding, root_weight: Array | None) -> Array:
    assert encoding.gain is not None
    gain = encoding.gain if root_weight is None else encoding.gain / np.where(root_weight > 0, root_weight, 1)
    by_variable = gain.reshape(-1, encoding.shape[-1]).max(0)
    return np.where(by_variable > 0, by_variable, 1.0)
