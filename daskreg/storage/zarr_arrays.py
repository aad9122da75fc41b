"""Arrays as the files of an uncompressed Zarr 3 group, and back.

A model is dozens of small arrays. Zarr's library takes a millisecond or two over each, fifty times what their
files cost, and these need none of its codecs.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from daskreg.maths.tensor import Array

METADATA = "zarr.json"
CHUNK_KEYS = {"name": "default", "configuration": {"separator": "."}}
_CHUNK_BYTES = 64 << 20
_TIMES = {"M": "datetime64", "m": "timedelta64"}
_TEXT = "fixed_length_utf32"

Metadata = dict[str, Any]


def group_metadata(members: Mapping[str, Metadata] | None = None) -> Metadata:
    """With all its `members` listed, xarray opens a group without searching it."""
    listed = {"consolidated_metadata": {"kind": "inline", "must_understand": False, "metadata": members}}
    return {"zarr_format": 3, "node_type": "group", "attributes": {}, **(listed if members else {})}


def array_metadata(array: Array, dims: Sequence[str]) -> Metadata:
    """Chunks hold whole rows, and divide them evenly."""
    chunks = [max(1, size) for size in array.shape]
    if array.nbytes > _CHUNK_BYTES:
        chunks[0] = -(-len(array) // -(-array.nbytes // _CHUNK_BYTES))
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": array.shape,
        "dimension_names": dims,
        "data_type": _data_type(array.dtype),
        "fill_value": {"b": False, "U": ""}.get(array.dtype.kind, 0),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "chunk_key_encoding": CHUNK_KEYS,
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
    }


def chunk_name(position: Sequence[int]) -> str:
    return ".".join(["c", *map(str, position)])


def chunk_files(array: Array, metadata: Metadata) -> dict[str, memoryview]:
    """Each chunk by name. They are views of `array` where it is contiguous."""
    names, rows = _chunk_names(metadata), _chunk_rows(metadata)
    values = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    chunks = [values[number * rows : (number + 1) * rows] for number in range(len(names))]
    if chunks and (short := rows - len(chunks[-1])):
        chunks[-1] = np.concatenate([chunks[-1], np.zeros_like(values[:short])])
    return {name: chunk.reshape(-1).view(np.uint8).data for name, chunk in zip(names, chunks, strict=True)}


def from_files(files: Mapping[str, bytes]) -> Array:
    """The array whose folder holds `files`."""
    metadata = json.loads(files[METADATA])
    content = bytearray().join(files[name] for name in _chunk_names(metadata))
    return np.ndarray(metadata["shape"], _dtype(metadata["data_type"]), content)


def _chunk_rows(metadata: Metadata) -> int:
    return int(next(iter(metadata["chunk_grid"]["configuration"]["chunk_shape"]), 1))


def _chunk_names(metadata: Metadata) -> list[str]:
    shape = metadata["shape"]
    if not shape:
        return [chunk_name(())]
    count = -(-shape[0] // _chunk_rows(metadata)) if all(shape) else 0
    return [chunk_name((number, *[0] * (len(shape) - 1))) for number in range(count)]


def _data_type(dtype: np.dtype) -> str | Metadata:
    if dtype.kind == "U":
        return {"name": _TEXT, "configuration": {"length_bytes": dtype.itemsize}}
    if dtype.kind in _TIMES:
        unit, count = np.datetime_data(dtype)
        return {"name": f"numpy.{_TIMES[dtype.kind]}", "configuration": {"unit": unit, "scale_factor": count}}
    return dtype.name


def _dtype(data_type: str | Metadata) -> np.dtype:
    if isinstance(data_type, str):
        return np.dtype(data_type).newbyteorder("<")
    name, settings = data_type["name"], data_type["configuration"]
    if name == _TEXT:
        return np.dtype(f"<U{settings['length_bytes'] // 4}")
    return np.dtype(f"<{name.removeprefix('numpy.')}[{settings['scale_factor']}{settings['unit']}]")
