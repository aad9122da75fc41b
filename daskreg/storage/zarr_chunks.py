"""The chunk files of one output array, written without the three copies that Zarr's pipeline makes."""

import struct
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from daskreg.maths.buffers import contiguous
from daskreg.maths.tensor import Array, Shape
from daskreg.storage.zarr_arrays import CHUNK_KEYS, METADATA, chunk_name

_TRIAL_BYTES, _WORTHWHILE = 1 << 18, 0.8


@dataclass(frozen=True)
class ChunkFiles:
    """Blosc chunks of the shape `chunks`, in `folder`. Each appears whole or not at all."""

    filesystem: AbstractFileSystem
    folder: str
    chunks: Shape

    def encoding(self) -> dict[str, Any]:
        """What xarray must be told to describe these files."""
        from zarr.codecs import BloscCodec

        codec = BloscCodec(cname="lz4", clevel=1)
        return {"chunks": self.chunks, "compressors": [codec], "chunk_key_encoding": dict(CHUNK_KEYS)}

    def __str__(self) -> str:
        return self.folder

    def __call__(self, position: Shape, values: Array) -> None:
        if values.shape != self.chunks:
            values = np.pad(values, [(0, whole - size) for whole, size in zip(self.chunks, values.shape, strict=True)])
        path, pieces = f"{self.folder}/{chunk_name(position)}", _blosc_frame(contiguous(values).reshape(-1))
        if isinstance(self.filesystem, LocalFileSystem):
            with (staged := Path(f"{path}.{uuid.uuid4().hex}")).open("wb") as file:
                file.writelines(pieces)
            staged.replace(path)
        else:
            self.filesystem.pipe_file(path, b"".join(pieces))

    def survey(self, grid: Shape) -> tuple[set[Shape], list[str]]:
        """The positions of the chunks that exist, and the paths of what killed writers left beside them."""
        self.filesystem.invalidate_cache()
        found = self.filesystem.ls(self.folder, detail=True) if self.filesystem.exists(self.folder) else []
        sizes = {entry["name"].rpartition("/")[2]: entry["size"] for entry in found}
        positions = {chunk_name(position): position for position in np.ndindex(grid)}
        # A machine that loses power can leave a file with its name but no contents.
        written = {position for name, position in positions.items() if sizes.get(name)}
        return written, [f"{self.folder}/{name}" for name in sizes.keys() - positions.keys() - {METADATA}]


def _blosc_frame(values: Array) -> list[bytes | memoryview]:
    """Masked fields shrink well. Dense floats barely do, so they follow the header of a frame that is stored as is."""
    from numcodecs import Blosc

    codec, trial = Blosc("lz4", 1), values[: _TRIAL_BYTES // values.itemsize]
    if len(codec.encode(trial)) < _WORTHWHILE * trial.nbytes:
        return [codec.encode(values)]
    # The versions of the format and the codec, the flag for "copied", and the sizes of a value, data, block and frame.
    header = struct.pack("<4B3I", 2, 1, 0x02, values.itemsize, values.nbytes, trial.nbytes, values.nbytes + 16)
    return [header, values.view(np.uint8).data]
