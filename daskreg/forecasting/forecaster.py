"""Dated forecasts and intervals from one data set with a time axis."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import xarray as xr
from sklearn.exceptions import NotFittedError

from daskreg.errors import InputError
from daskreg.estimators.base import Estimator
from daskreg.estimators.describing import Described
from daskreg.estimators.linear import HOLRR
from daskreg.estimators.problem import MISSING_CHOICES
from daskreg.estimators.settings import check_choice, check_level, check_whole_number
from daskreg.forecasting.calibration import Fit, calibrate
from daskreg.forecasting.compression import Plan
from daskreg.forecasting.predicting import predict
from daskreg.forecasting.recipe import Recipe, checked_cycle, checked_window
from daskreg.forecasting.schedule import check_memory
from daskreg.forecasting.series import INIT, Schema, Series, lead_axes
from daskreg.forecasting.training import Record, Training
from daskreg.forecasting.trials import TERMS
from daskreg.labels.arrays import Data, Result
from daskreg.labels.axes import Axes
from daskreg.labels.weights import root_cell_weights
from daskreg.maths.lagged import complete_origins
from daskreg.maths.tensor import Array
from daskreg.storage.store import Storable


class Forecaster(Described, Storable):
    """Forecast = seasonal cycle + trend + each cell's persistence + `model` on the rest.

    Each term is shrunk by how well it forecast the later part of the record from the earlier part.

    Parameters
    ----------
    model : any daskreg estimator; by default `HOLRR()`.
    lags : how many of the latest steps a forecast reads, or which: lag 1 is the latest. "auto" is up to three.
    horizon : the number of steps to forecast.
    time_dim : the dimension of time. Inferred where that is unambiguous.
    targets : the variables of a Dataset to forecast. The others are then predictors only.
    member_dim : the dimension of ensemble members, which share one fit. "auto" knows the usual names.
    seasonal : True for the annual and daily cycles that the dates resolve, or the periods in steps.
    trend, persistence, tensor : whether to use each of the other terms.
    components : how many leading patterns of a field the model sees. A field with no more cells is left whole.
        "auto" leaves up to 96 cells whole, and otherwise takes 32 patterns.
    missing : for gaps: "raise", "impute" from each cell's own past, or "drop" them from the model's samples.
        By default the model's own setting.

    Attributes
    ----------
    model_ : the fitted estimator, from the lags of the features to their leads.
    lags_, weights_, patterns_ : the lags used, the weight of each term, and what the model forecasts.
    """

    schema_: Schema
    fit_: Fit
    model_: Estimator | None

    def __init__(
        self,
        model: Estimator | None = None,
        lags: int | str | Sequence[int] = "auto",
        horizon: int = 6,
        time_dim: str | None = None,
        *,
        targets: str | Sequence[str] | None = None,
        member_dim: str | None = "auto",
        seasonal: bool | float | Sequence[float] = True,
        trend: bool = True,
        persistence: bool = True,
        tensor: bool = True,
        components: int | str = "auto",
        missing: str | None = None,
    ) -> None:
        self.model, self.lags, self.horizon, self.time_dim = model, lags, horizon, time_dim
        self.targets, self.member_dim = targets, member_dim
        self.seasonal, self.trend, self.persistence, self.tensor = seasonal, trend, persistence, tensor
        self.components, self.missing = components, missing

    def fit(self, data: Data, *, cell_weight: Data | None = None) -> Self:
        """Fit to `data`, in two passes. `cell_weight` is as for the estimators: "coslat", a name or an array."""
        series, recipe = self.prepare(data, cell_weight)
        [record] = Record.of_each(series.loaded_if_small(), [len(series)], recipe)
        return self.fit_record(record, recipe)

    def prepare(self, data: Data, cell_weight: Data | None = None) -> tuple[Series, Recipe]:
        """Check the settings against `data` and put it in order, without reading any values."""
        model = HOLRR() if self.model is None else self.model
        if not isinstance(model, Estimator):
            raise InputError(f"model must be a daskreg estimator, such as dr.HOLRR(), not a {type(model).__name__}.")
        check_whole_number(self.horizon, "horizon", 1)
        for name in ("trend", "persistence", "tensor"):
            if not isinstance(value := getattr(self, name), bool | np.bool_):
                raise InputError(f"{name} must be True or False, not {value!r}.")
        targets = [self.targets] if isinstance(self.targets, str) else self.targets
        schema = Schema.of(data, self.time_dim, self.member_dim, targets)
        series = schema.read(data)
        recipe = Recipe(
            window=checked_window(self.lags, self.horizon, series),
            cycle=checked_cycle(self.seasonal, schema),
            seasonal=self.seasonal is not False,
            trend=bool(self.trend) and schema.dated,
            persistence=bool(self.persistence),
            model=model if self.tensor else None,
            plan=Plan.of(self.components, getattr(model, "rank", None), schema.targets),
            missing=self._missing(),
            root_weight=root_cell_weights(cell_weight, schema.targets, "cell_weight"),
        )
        recipe.check(series)
        check_memory(series, recipe.window, recipe.cycle, recipe.plan.patterns)
        return series, recipe

    def fit_record(self, record: Record, recipe: Recipe) -> Self:
        """Fit to a series that has had its first pass."""
        record.check_gaps(recipe.missing)
        self.fit_, self.model_ = calibrate(Training(record, recipe))
        self.schema_ = record.series.schema
        self.__dict__.pop("provenance_", None)  # a job's record describes the fit that this one replaces
        return self

    def _missing(self) -> str:
        missing: str = self.missing or getattr(self.model, "missing", "raise")
        check_choice(missing, "missing", MISSING_CHOICES)
        return missing

    def __sklearn_is_fitted__(self) -> bool:
        return "fit_" in vars(self)

    def _fitted(self) -> Fit:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("This Forecaster is not fitted yet. Call fit first.")
        return self.fit_

    def forecast(self, data: Data, *, dtype: np.dtype | type = np.float64) -> Result:
        """The forecast from the end of `data`, with the dimensions (lead, ...). Lazy if `data` is."""
        return self._predict(data, True, dtype)[0]

    def hindcast(self, data: Data, *, dtype: np.dtype | type = np.float64) -> Result:
        """The forecast from every time of `data` that has all its lags: (init, lead, ...). Lazy if `data` is."""
        return self._predict(data, False, dtype)[0]

    def forecast_interval(
        self, data: Data, level: float = 0.95, *, dtype: np.dtype | type = np.float64
    ) -> tuple[Result, Result]:
        """The lower and upper ends, each like `forecast`, between which the observation falls with chance `level`."""
        lower, upper = self._predict(data, True, dtype, check_level(level))
        return lower, upper

    def hindcast_interval(
        self, data: Data, level: float = 0.95, *, dtype: np.dtype | type = np.float64
    ) -> tuple[Result, Result]:
        """As `forecast_interval`, for each forecast of `hindcast`."""
        lower, upper = self._predict(data, False, dtype, check_level(level))
        return lower, upper

    def _predict(self, data: Data, last: bool, dtype: np.dtype | type, level: float | None = None) -> list[Result]:
        fit = self._fitted()
        series, window = self.schema_.read(data), fit.terms.window
        origins = np.array([len(series) - 1]) if last else complete_origins(series.steps, window.inputs)
        if not len(origins) or not len(series) or series.steps[-1] - series.steps[0] + 1 < window.lags[-1]:
            raise InputError(f"A forecast reads the lags {window.lags}, and no time in the data has them all.")
        if np.dtype(dtype).kind != "f":
            raise InputError(f"dtype must be a floating-point type, such as np.float32, not {np.dtype(dtype)}.")
        results = series.label(predict(fit, series, origins, self._missing() == "raise", dtype, level), origins, window)
        if not last:
            return results
        return [result.isel({INIT: 0}) if self.schema_.targets.labeled else result[0] for result in results]

    @property
    def lags_(self) -> tuple[int, ...]:
        return self._fitted().terms.window.lags

    @property
    def weights_(self) -> xr.DataArray:
        """What forward validation left of each term, by lead and variable. Zero means that it is not used."""
        fit, schema = self._fitted(), self.schema_
        _, leads, count = fit.weights.shape
        weights: Array = np.concatenate([np.broadcast_to(fit.smoothing[:count, 0], (1, leads, count)), fit.weights])
        coords = {"term": ["trend", *TERMS], "lead": fit.terms.window.leads, "variable": schema.target_names}
        return xr.DataArray(weights, coords, tuple(coords), "weight")

    @property
    def patterns_(self) -> Result:
        """The anomalies that each of the model's components forecasts, as (component, lead, ...)."""
        terms, layout = self._fitted().terms, self.schema_.targets
        if terms.tensor is None:
            raise AttributeError("This forecaster has no tensor term, and so no patterns.")
        patterns = terms.tensor.patterns()
        patterns[..., terms.masked[: self.schema_.target_cells]] = np.nan
        leading = Axes.numbered("component", len(patterns)) + lead_axes(self.schema_, terms.window)
        return layout.wrap(patterns.reshape(*leading.shape, *layout.shape), leading)

    def describe(self) -> dict[str, Any]:
        """The main facts of the fitted forecaster, as plain values."""
        window, schema = self._fitted().terms.window, self.schema_
        facts: dict[str, Any] = {"step": schema.clock.describe(), "lags": list(window.lags), "horizon": window.horizon}
        facts["outputs"] = dict(zip(schema.targets.dims, schema.targets.shape, strict=True))
        for name, layout in zip(("targets", "predictors"), schema.layouts, strict=False):
            if layout.variables:
                facts[name] = list(layout.variables)
        facts["weights"] = self.weights_.mean(["lead", "variable"]).round(2).to_series().to_dict()
        if self.model_ is not None:
            model = self.model_.describe()
            facts |= {"model": type(self.model_).__name__, "samples": model["samples"], "inputs": model["inputs"]}
            facts |= {name: model[name] for name in ("rank", "ridge", "gamma") if name in model}
        return facts
