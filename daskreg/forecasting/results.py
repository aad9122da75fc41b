"""What a backtest found, summed over whatever the reader does not want to see."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from daskreg.estimators.settings import check_choice
from daskreg.forecasting.baselines import BASELINES
from daskreg.forecasting.clock import show
from daskreg.forecasting.forecaster import Forecaster
from daskreg.forecasting.series import LEAD, Schema, lead_axes
from daskreg.labels.arrays import Result
from daskreg.labels.axes import Axes
from daskreg.maths.scores import scores
from daskreg.maths.tensor import Array

SYSTEMS = ("forecaster", *BASELINES)
METRICS = {
    "rmse": "RMSE",
    "mae": "mean absolute error",
    "acc": "anomaly correlation",
    "crps": "CRPS",
    "coverage": "coverage",
    "skill": "RMSE skill over climatology",
}
IN_DATA_UNITS = ("rmse", "mae", "crps")


@dataclass(frozen=True, repr=False, eq=False)
class Backtest:
    """The scores of the forecaster and the baselines, on the same forecasts.

    Attributes
    ----------
    forecasters, origins : each fit, and the last time that it saw.
    inits : the times from which forecasts were made.
    level : of the intervals whose coverage is scored.
    """

    forecasters: tuple[Forecaster, ...]
    origins: Array
    inits: Array
    level: float
    _sums: Array  # (systems, sums, leads, cells)
    _weights: Array  # (cells,)

    @property
    def _schema(self) -> Schema:
        return self.forecasters[0].schema_

    @cached_property
    def _leading(self) -> Axes:
        systems = Axes(("system",), (len(SYSTEMS),), xr.Dataset(coords={"system": list(SYSTEMS)}))
        return systems + lead_axes(self._schema, self.forecasters[0].fit_.terms.window)

    @cached_property
    def _by_variable(self) -> Array:
        variable = self._schema.variable[: self._schema.target_cells]
        return np.asarray(self._sums @ (np.eye(variable.max() + 1)[variable] * self._weights[:, None]))

    @cached_property
    def scores(self) -> xr.Dataset:
        """Each metric by system, lead and variable, over all the cells."""
        fields = self._schema.targets.fields
        units = [str(field.attrs.get("units", "")) for field in fields] or [""]
        coords = {"system": list(SYSTEMS), "variable": self._schema.target_names, "units": ("variable", units)}
        leads = np.arange(1, self._sums.shape[2] + 1)
        found = {
            name: (("system", LEAD, "variable"), values, {"long_name": METRICS[name]})
            for name, values in _with_skill(self._by_variable).items()
        }
        return xr.Dataset(found, coords | {LEAD: (LEAD, leads, self._schema.clock.lead_attrs)}, {"level": self.level})

    def by_cell(self, metric: str = "skill") -> Result:
        """One metric as (system, lead, ...), labeled like the data."""
        check_choice(metric, "metric", list(METRICS))
        layout = self._schema.targets
        result = layout.wrap(
            _with_skill(self._sums)[metric].reshape(*self._leading.shape, *layout.shape), self._leading
        )
        for array in [result] if isinstance(result, xr.DataArray) else result.values() if layout.labeled else ():
            units = {"units": array.attrs["units"]} if metric in IN_DATA_UNITS and "units" in array.attrs else {}
            array.attrs = {"long_name": METRICS[metric], **units}
        return result

    def summary(self) -> pd.DataFrame:
        """Each metric by variable and system, over all the leads and cells."""
        found = _with_skill(self._by_variable.sum(2))
        index = pd.MultiIndex.from_product([self._schema.target_names, SYSTEMS], names=["variable", "system"])
        return pd.DataFrame({name: values.T.ravel() for name, values in found.items()}, index)

    def headline(self) -> str:
        """What was tested, and how the forecaster compares with the best baseline."""
        errors = self.summary()["rmse"].unstack()
        relative = errors.div(errors[list(BASELINES)].min(axis=1), axis=0).mean()
        gain, best = 1 - relative[SYSTEMS[0]], relative[list(BASELINES)].fillna(1).idxmin()
        fits = f"{len(self.origins)} fit{'s' * (len(self.origins) > 1)}"
        tested = f"{len(self.inits):,} forecasts from {show(self.inits[0])} to {show(self.inits[-1])}, by {fits}."
        if np.isnan(gain):
            return tested
        which = (
            f"the best baseline ({best})" if len(errors) == 1 else "the best baseline, on average over the variables"
        )
        return f"{tested} The RMSE is {abs(gain):.1%} {'below' if gain >= 0 else 'above'} that of {which}."

    def __repr__(self) -> str:
        return f"{self.headline()}\n{self.summary().to_string(float_format='{:.4g}'.format, na_rep='-')}"


def _with_skill(sums: Array) -> dict[str, Array]:
    """From (systems, sums, ...). Skill is the share of climatology's RMSE that a system removes."""
    found = scores(sums.swapaxes(0, 1))
    with np.errstate(invalid="ignore", divide="ignore"):
        return found | {"skill": 1 - found["rmse"] / found["rmse"][SYSTEMS.index("climatology")]}
