"""New data for a fitted model: the variables and the cells that it was fitted to, from files that may hold more."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import xarray as xr

from daskreg.errors import InputError
from daskreg.jobs.predictions import input_layouts
from daskreg.jobs.training import DataSettings, Texts, as_list, as_names
from daskreg.labels.arrays import Labeled
from daskreg.labels.layout import Layout
from daskreg.labels.selection import select_labels, selected_dim
from daskreg.storage.datasets import open_data


@dataclass(frozen=True)
class Fitted:
    """One side of a fit: how it is laid out, and the selections that cut it from its file."""

    layouts: Sequence[Layout]
    selections: Sequence[str]

    @classmethod
    def of(cls, model: Any, side: str = "x") -> Self:
        """A model that was saved from Python has no record of selections."""
        record = getattr(model, "provenance_", {}).get("data_settings", {})
        layouts = input_layouts(model) if side == "x" else [model.y_layout_]
        return cls(layouts, [*as_list(record.get("select", ())), *as_list(record.get(f"{side}_select", ()))])

    @property
    def variables(self) -> list[str]:
        return [name for layout in self.layouts for name in layout.variables]

    def open(
        self, paths: Texts, variables: Texts = (), select: Texts = (), table: Mapping[str, Any] | None = None
    ) -> xr.Dataset:
        """`variables` are the file's names for the fitted ones, where those differ."""
        samples = self.layouts[0].sample_dims
        data = self.cut(open_data(paths, as_names(variables) or self.variables, as_list(select), samples, table))
        assert isinstance(data, xr.Dataset)
        return data

    def cut(self, data: Labeled) -> Labeled:
        """`data` under the fitted names, with the fit's selections repeated wherever it has more cells."""
        sizes = {
            dim: size for side in self.layouts for dim, size in zip(side.cells.dims, side.cells.shape, strict=True)
        }
        larger = [dim for dim, size in sizes.items() if data.sizes.get(dim, 0) > size]
        data = select_labels(data, [text for text in self.selections if selected_dim(text) in larger])
        if isinstance(data, xr.DataArray) or not self.variables:
            return data
        if len(data) != len(self.variables):
            raise InputError(f"The model takes the variables {self.variables}, so name as many, not {list(data)}.")
        others = [name for name in data if name not in self.variables]
        return data.rename(dict(zip(others, [name for name in self.variables if name not in data], strict=True)))


def open_scored(model: Any, settings: DataSettings) -> tuple[Labeled, Labeled]:
    """The X and Y to score `model` on."""
    x, y = Fitted.of(model), Fitted.of(model, "y")
    variables = {"x_var": settings.x_var or x.variables, "y_var": settings.y_var or y.variables}
    data = replace(settings, sample_dim=model.x_layout_.sample_dims, **variables).open().data  # type: ignore[arg-type]
    return x.cut(data["X"]), y.cut(data["Y"])
