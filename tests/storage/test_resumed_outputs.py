"""A half-written output never opens, and a rerun computes only what is missing."""

import contextlib
import errno
import uuid
from pathlib import Path

import dask
import dask.array as da
import fsspec
import numpy as np
import pytest
import xarray as xr
from fsspec.implementations.memory import MemoryFileSystem

import daskreg as dr
from daskreg.errors import StorageError
from daskreg.storage.outputs import write_data, written_identity


class Killed(BaseException):
    pass


class Result:
    """Two variables computed together, in ten chunks. Those in `failing` raise, and `computed` lists the rest."""

    def __init__(self, offset=0.0):
        self.values, self.computed, self.failing = offset + np.arange(120.0).reshape(20, 3, 2), [], set()
        self.values[4:6] = np.nan  # a whole chunk of the fill value

    def _chunk(self, block, block_id):
        if block_id[0] in self.failing:
            raise ZeroDivisionError
        self.computed.append(block_id[0])
        return block

    def lazy(self):
        name = uuid.uuid4().hex
        both = da.from_array(self.values, (2, 3, 2)).map_blocks(self._chunk, meta=self.values[:0], name=name)
        return xr.Dataset({"a": (("time", "x"), both[..., 0]), "b": (("x", "time"), both[..., 1].T)}, {"x": [1, 2, 3]})

    def check(self, path):
        written = xr.open_zarr(path)
        np.testing.assert_array_equal(np.stack([written.a, written.b.T], -1), self.values)


@pytest.fixture(autouse=True)
def in_order():
    with dask.config.set(scheduler="sync"):
        yield


@pytest.fixture(params=["disk", "objects"])
def path(request, tmp_path):
    return str(tmp_path / "out.zarr") if request.param == "disk" else f"memory://{tmp_path.name}/out.zarr"


def files(path):
    filesystem, folder = fsspec.url_to_fs(path.removesuffix("/out.zarr"))
    return sorted(name.removeprefix(f"{folder}/") for name in filesystem.find(folder))


def interrupted(path, offset=0.0, identity="same", overwrite=False):
    result = Result(offset)
    result.failing = {5}
    with pytest.raises(ZeroDivisionError):
        write_data(result.lazy(), path, overwrite, identity)
    result.failing = set()
    return result


def test_a_rerun_computes_each_missing_chunk_once(path):
    result = interrupted(path)
    assert result.computed and not [name for name in files(path) if name.endswith("zarr.json")]
    assert written_identity(path) is None
    write_data(result.lazy(), path, identity="same")
    result.check(path)
    assert sorted(result.computed) == list(range(10)) and written_identity(path) == "same"
    assert not [name for name in files(path) if "partial" in name or "unfinished" in name]


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "?", "M8[s]"])
@pytest.mark.parametrize("shape", [(7, 1), (7, 3), (7, 30_001)])
def test_dense_values_read_back_through_zarr(path, dtype, shape):
    values = np.random.default_rng(0).uniform(-3e4, 3e4, shape).astype(dtype if dtype != "M8[s]" else int).astype(dtype)
    write_data(xr.DataArray(da.from_array(values, (3, -1)), name="y"), path)
    np.testing.assert_array_equal(xr.open_zarr(path).y, values)


def test_a_masked_field_is_compressed(tmp_path):
    values = np.random.default_rng(0).normal(size=(100, 1000))
    values[:, 300:] = np.nan
    write_data(xr.DataArray(da.from_array(values), name="y"), tmp_path / "out.zarr")
    assert (tmp_path / "out.zarr/y/c.0.0").stat().st_size < 0.4 * values.nbytes
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "out.zarr").y, values)


def test_another_results_chunks_are_not_reused(path):
    interrupted(path)
    write_data((other := Result(1000)).lazy(), path, identity="other")
    other.check(path)


def test_without_an_identity_a_failure_leaves_nothing(path):
    interrupted(path, identity=None)
    assert not files(path)


def test_the_old_output_stays_until_the_new_one_is_whole(path):
    write_data((old := Result()).lazy(), path)
    new = interrupted(path, 1000, overwrite=True)
    old.check(path)
    write_data(new.lazy(), path, True, "same")
    new.check(path)
    assert sorted(new.computed) == list(range(10))


def test_what_a_crash_leaves_is_cleared(tmp_path):
    result = interrupted(path := str(tmp_path / "out.zarr"))
    chunk = tmp_path / f"out.zarr.partial/a/c.{result.computed[0]}.0"
    chunk.write_bytes(b"")
    chunk.with_suffix(".0.partial").write_bytes(b"half")
    write_data(result.lazy(), path, identity="same")
    result.check(path)
    assert not [name for name in files(path) if "partial" in name]


@pytest.mark.parametrize("step", range(1, 100, 9))
def test_a_kill_while_objects_are_moved_leaves_no_false_store(tmp_path, monkeypatch, step):
    path, old, new, steps = f"memory://{tmp_path.name}/out.zarr", Result(), Result(1000), [0]
    write_data(old.lazy(), path)

    def dying(method):
        def call(*arguments, **options):
            steps[0] += 1
            if steps[0] >= step:
                raise Killed
            return method(*arguments, **options)

        return call

    with monkeypatch.context() as patch:
        for name in ("cp_file", "rm_file", "rm"):
            patch.setattr(MemoryFileSystem, name, dying(getattr(MemoryFileSystem, name)))
        with contextlib.suppress(Killed):
            write_data(new.lazy(), path, True, "new")
    whole = [s for s in ("", ".partial", ".previous") if f"out.zarr{s}/zarr.json" in files(path)]
    assert whole
    for suffix in whole:
        (new if xr.open_zarr(path + suffix).attrs else old).check(path + suffix)
    write_data(new.lazy(), path, True, "new")
    new.check(path)


def test_a_full_disk_is_a_clear_error_and_loses_nothing(tmp_path, monkeypatch):
    result, path, store = Result(), str(tmp_path / "out.zarr"), Path.open

    def filling(*arguments):
        if len(result.computed) > 4:
            raise OSError(errno.ENOSPC, "No space left on device")
        return store(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", filling)
        with pytest.raises(StorageError, match=r"Cannot write .*out\.zarr.* No space left on device\. Free some"):
            write_data(result.lazy(), path, identity="same")
    write_data(result.lazy(), path, identity="same")
    result.check(path)
    assert len(result.computed) == 11


def test_workers_that_write_to_their_own_disk_are_noticed(client):
    with pytest.raises(StorageError, match="storage that the workers share"):
        write_data(xr.DataArray(da.ones(4, chunks=2)), "memory://unshared/out.zarr")


@pytest.mark.parametrize("name", ["out.zarr", "out.nc", "out.csv"])
def test_an_unreadable_chunk_is_named(fields, tmp_path, name):
    x, y = fields[0].drop_vars("site"), fields[1]
    x.chunk(time=20).to_zarr(tmp_path / "x.zarr", consolidated=False)
    (tmp_path / "x.zarr/pressure/c/1/0").write_bytes(b"damaged")
    with pytest.raises(StorageError, match=r"Cannot read \[20:40, 0:5\] of .*x\.zarr/pressure"):
        dr.write_predictions(
            dr.Ridge(1.0).fit(x, y), xr.open_zarr(tmp_path / "x.zarr", consolidated=False), tmp_path / name
        )
    assert not (tmp_path / name).exists()
