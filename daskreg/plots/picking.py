"""Which variables, and which of their cells, a picture shows."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from daskreg.errors import InputError
from daskreg.labels.arrays import Result
from daskreg.labels.layout import Layout
from daskreg.labels.selection import is_axis

Names = str | Sequence[str] | None
Labels = Mapping[str, Any] | None


def by_variable(result: Result, layout: Layout, leading: Sequence[str], variables: Names) -> dict[str, xr.DataArray]:
    """A result as one DataArray for each wanted variable. A plain array's first axes are named `leading`."""
    if not layout.labeled:
        result = xr.DataArray(result, dims=(*leading, *layout.dims))
    if isinstance(result, xr.DataArray):
        result = result.to_dataset(name="value" if result.name is None else result.name)
    return {name: result[name] for name in wanted(variables, list(map(str, result.data_vars)))}


def wanted(variables: Names, known: Sequence[str]) -> list[str]:
    names = [variables] if isinstance(variables, str) else list(variables or known)
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"There is no variable {unknown[0]!r}. The variables are {list(known)}.")
    return names


def positions(array: xr.DataArray, at: Labels) -> dict[Hashable, int]:
    """Where the labels `at` are along the dimensions of `array`. Numbers find the nearest cell.

    `at` may also name other coordinates, such as the latitudes of stations or of a curvilinear grid.
    """
    distances: dict[frozenset[Hashable], xr.Variable] = {}
    for name, value in (at or {}).items():
        if name in (*array.dims, *array.coords) and array[name].ndim:
            dims = frozenset(array[name].dims)
            distances[dims] = _distance(array[name], value) ** 2 + distances.get(dims, 0)
    found: dict[Hashable, int] = {}
    for distance in distances.values():
        nearest = np.unravel_index(np.nanargmin(distance.to_numpy()), distance.shape)
        found |= dict(zip(distance.dims, map(int, nearest), strict=True))
    return found


def _distance(coord: xr.DataArray, value: Any) -> xr.Variable:
    if coord.dtype.kind in "fiu" and not isinstance(value, str):
        offset: xr.Variable = coord.variable.to_base_variable().astype(float) - value
        return (offset + 180) % 360 - 180 if is_axis(coord, "lon") else offset
    if (others := coord.to_index() != value).all():
        raise InputError(f"{coord.name!r} has no label {value!r}. Its labels begin with {list(coord.to_index()[:5])}.")
    return xr.Variable(coord.dims, others.astype(float))


def check_places(at: Labels, layout: Layout, others: Sequence[str] = ()) -> None:
    known = sorted(map(str, {*layout.cells.names(), *others}))
    if unknown := [name for name in at or {} if name not in known]:
        raise InputError(f"at names {unknown[0]!r}, which is not one of the dimensions or coordinates {known}.")


def place(array: xr.DataArray, where: Mapping[Hashable, int]) -> str:
    """The labels at the positions `where`. Those of a curvilinear grid are its latitude and longitude."""
    labels = {dim: array.get_index(dim)[position] for dim, position in where.items()}
    for name, coord in array.coords.items():
        if coord.ndim == 2 and set(coord.dims) <= set(where) and (is_axis(coord, "lat") or is_axis(coord, "lon")):
            labels = {dim: label for dim, label in labels.items() if dim not in coord.dims}
            labels[name] = coord.isel({dim: where[dim] for dim in coord.dims}).item()
    return ", ".join(text if isinstance(text, str) else f"{dim} {_show(text)}" for dim, text in labels.items())


def _show(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float | np.floating) else str(value)


def as_map(field: xr.DataArray, at: Labels = None) -> tuple[xr.DataArray, str]:
    """`field` cut to two dimensions at most: at `at`, then at the start of the others. Also where that is.

    Latitude and longitude are kept before any other dimension, and then the longest.
    """
    where = positions(field, at)
    free = sorted((dim for dim in field.dims if dim not in where), key=lambda dim: -field.sizes[dim])
    free.sort(key=lambda dim: not (is_axis(field[dim], "lat") or is_axis(field[dim], "lon")))
    where |= dict.fromkeys(free[2:], 0)
    return field.isel(where), place(field, where)


def at_lead(field: xr.DataArray, lead: int, at: Labels, name: str) -> tuple[xr.DataArray, str]:
    """A field along `lead` as a map: at one lead or, if it has too few dimensions for that, against them all."""
    if not 1 <= lead <= field.sizes["lead"]:
        raise InputError(f"lead must be from 1 to {field.sizes['lead']}, not {lead!r}.")
    field = field if "lead" in field.coords else field.assign_coords(lead=np.arange(1, field.sizes["lead"] + 1))
    if field.ndim - len(positions(field, at)) > 2:
        return as_map(field, {**(at or {}), "lead": lead})
    field, where = as_map(field, at)
    return (field if field.ndim == 2 else field.expand_dims({"": [name]})).transpose(..., "lead"), where
