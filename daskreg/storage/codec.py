"""Objects as JSON, with their arrays set aside by name. Nothing is pickled."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from importlib import import_module
from pathlib import PurePath
from typing import Any

import cftime
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from daskreg.errors import InputError, StorageError
from daskreg.maths.tensor import Array
from daskreg.redaction import redact
from daskreg.storage.types import STORED_TYPES

Json = Any
_FILE_NAME = re.compile(r"\w[\w -]{0,60}")


@dataclass
class Encoder:
    """Collects `arrays` under the dotted path at which it meets them, and the `dims` of those that have any."""

    omit: frozenset[str] = frozenset()
    arrays: dict[str, Array] = field(default_factory=dict)
    dims: dict[str, list[str]] = field(default_factory=dict)
    _seen: dict[int, tuple[object, Json]] = field(default_factory=dict)

    def encode(self, value: object, path: str = "") -> Json:
        if value is None or isinstance(value, bool | int | str):
            return value
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else {"float": str(float(value))}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, np.datetime64 | np.timedelta64):
            return {"time": int(value.astype(np.int64)), "dtype": value.dtype.str}
        if isinstance(value, np.generic):
            return self.encode(value.item(), path)
        if id(value) not in self._seen:  # shared parts are stored once
            self._seen[id(value)] = value, self._encode_compound(value, path)
        return self._seen[id(value)][1]

    def _encode_compound(self, value: Any, path: str) -> Json:
        if isinstance(value, np.ndarray | da.Array):
            return self._array(np.asarray(value), path)
        if isinstance(value, xr.Dataset):
            return self._dataset(value, path)
        if isinstance(value, xr.DataArray):
            return {"dataarray": self._dataset(value.to_dataset(name="__values__"), path), "name": value.name}
        if isinstance(value, xr.DataTree):
            nodes = {node.path: node.to_dataset(inherit=False) for node in value.subtree}
            return {"datatree": self.encode(nodes, path)}
        if isinstance(value, list):
            return self._list(value, path)
        if isinstance(value, tuple):
            return {"tuple": self._list(value, path)}
        if isinstance(value, range):
            return {"range": [value.start, value.stop, value.step]}
        if isinstance(value, Mapping):
            return {"keys": self._list(value.keys(), f"{path}.keys"), "entries": self._list(value.values(), path)}
        if type(value).__name__ in STORED_TYPES and type(value) is _stored_type(type(value).__name__):
            return self._object(value, path)
        if isinstance(value, cftime.datetime):
            parts = [*value.timetuple()[:6], value.microsecond]
            return {"date": parts, "calendar": value.calendar, "has_year_zero": value.has_year_zero}
        if isinstance(value, PurePath):
            return str(value)
        if callable(value):
            return {"function": getattr(value, "__qualname__", type(value).__name__)}
        raise InputError(f"{path or 'The model'} is a {type(value).__name__}, which cannot be stored without pickling.")

    def _list(self, values: Any, path: str) -> Json:
        return [self.encode(value, f"{path}.{index}") for index, value in enumerate(values)]

    def _named(self, values: Mapping[str, object], path: str) -> Json:
        return {
            name: None if name in self.omit else self.encode(value, f"{path}.{name.strip('_')}".lstrip("."))
            for name, value in values.items()
        }

    def _object(self, value: Any, path: str) -> Json:
        name = type(value).__name__
        if is_dataclass(value):
            return {"type": name, "fields": self._named({f.name: getattr(value, f.name) for f in fields(value)}, path)}
        fitted = {key: entry for key, entry in vars(value).items() if key.endswith("_") and not key.startswith("_")}
        given = value.get_params(deep=False)
        public = {key: redact(entry) if isinstance(entry, str) else entry for key, entry in given.items()}
        settings = self._named(public, f"{path}.settings")
        return {"type": name, "settings": settings, "fitted": self._named(fitted, path)}

    def _array(self, array: Array, path: str) -> Json:
        if array.dtype.kind in "fiubUMm":
            self.arrays[path] = array
            return {"array": path}
        if all(isinstance(entry, str) for entry in array.flat):
            return {"objects": self._array(array.astype(object).astype(str), path)}
        return {"values": self._list(array.ravel(), path), "dtype": array.dtype.str, "shape": array.shape}

    def _dataset(self, data: xr.Dataset, path: str) -> Json:
        """Its arrays form a group of their own, with their dimensions, so that xarray can open them as they were."""
        levels = {
            str(dim): list(index.names)
            for dim in data.dims
            if isinstance(index := data.indexes.get(dim), pd.MultiIndex)
        }
        plain = data.reset_index(list(levels)) if levels else data
        variables = []
        for number, (name, variable) in enumerate(plain.variables.items()):
            place = f"{path}.labeled/{name if _FILE_NAME.fullmatch(str(name)) else f'variable.{number}'}"
            self.dims[place] = list(map(str, variable.dims))
            attrs = self.encode(dict(variable.attrs), f"{path}.{number}")
            variables.append([str(name), self.dims[place], self._array(variable.to_numpy(), place), attrs])
        attrs = self.encode(dict(data.attrs), f"{path}.attrs")
        return {"variables": variables, "coords": list(map(str, plain.coords)), "levels": levels, "attrs": attrs}


def array_names(value: Json, omit: frozenset[str]) -> Iterator[str]:
    """The arrays that decoding `value` will ask for."""
    match value:
        case {"array": str(name)}:
            yield name
        case list():
            for entry in value:
                yield from array_names(entry, omit)
        case dict():
            yield from array_names([entry for key, entry in value.items() if key not in omit], omit)


@dataclass
class Decoder:
    read_array: Callable[[str], Array]
    function: Callable[..., Any] | None = None
    omit: frozenset[str] = frozenset()

    def decode(self, value: Json) -> Any:
        match value:
            case list():
                return [self.decode(entry) for entry in value]
            case {"float": text}:
                return float(text)
            case {"bytes": digits}:
                return bytes.fromhex(digits)
            case {"time": count, "dtype": dtype}:
                return np.int64(count).astype(dtype)
            case {"array": name}:
                return self.read_array(name)
            case {"values": values, "dtype": dtype, "shape": shape}:
                return np.array(self.decode(values), dtype).reshape(shape)
            case {"objects": text}:
                return self.decode(text).astype(object)
            case {"date": parts, "calendar": calendar, "has_year_zero": has_year_zero}:
                return _date_type(calendar)(*parts, has_year_zero=has_year_zero)
            case {"variables": _}:
                return self._dataset(value)
            case {"dataarray": data, "name": name}:
                return self._dataset(data)["__values__"].rename(name)
            case {"datatree": nodes}:
                return xr.DataTree.from_dict(self.decode(nodes))
            case {"tuple": entries}:
                return tuple(self.decode(entries))
            case {"range": bounds}:
                return range(*bounds)
            case {"keys": keys, "entries": entries}:
                return dict(zip(self.decode(keys), self.decode(entries), strict=True))
            case {"type": name, "fields": values}:
                return _stored_type(name)(**self._named(values))
            case {"type": name, "settings": settings, "fitted": fitted}:
                model = _stored_type(name)(**self._named(settings))
                vars(model).update(self._named(fitted))
                return model
            case {"function": name}:
                if self.function is None:
                    raise StorageError(
                        f"The model uses the function {name!r}, and code is never stored. Pass it to load as kernel=."
                    )
                return self.function
        return value

    def _named(self, values: Mapping[str, Json]) -> dict[str, Any]:
        return {name: None if name in self.omit else self.decode(value) for name, value in values.items()}

    def _dataset(self, value: Json) -> xr.Dataset:
        variables = {name: xr.Variable(*parts) for name, *parts in self.decode(value["variables"])}
        coords = {name: variables.pop(name) for name in value["coords"]}
        data = xr.Dataset(variables, coords, self.decode(value["attrs"]))
        return data.set_index(value["levels"]) if value["levels"] else data


@cache
def _date_type(calendar: str) -> Any:
    """xarray wants the calendar's own class, not the general one."""
    return type(cftime.num2date(0, "days since 2000-01-01", calendar))


def _stored_type(name: str) -> Any:
    if name not in STORED_TYPES:
        raise StorageError(f"It holds a {name!r}, which this version of daskreg does not know. Upgrade daskreg.")
    return getattr(import_module(f"daskreg.{STORED_TYPES[name]}"), name)
