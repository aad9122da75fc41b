import json
import shutil

import numpy as np
import pytest
import xarray as xr
from fsspec.implementations.local import LocalFileSystem
from sklearn.metrics.pairwise import laplacian_kernel

import daskreg as dr
from daskreg.errors import InputError, StorageError


@pytest.fixture
def saved(fields, tmp_path):
    model = dr.HOLRR((3, 2, 2), 1.0).fit(*fields)
    model.save(tmp_path / "model.zarr", moments=False)
    return model, tmp_path / "model.zarr"


@pytest.mark.parametrize(
    "model",
    [
        dr.HOLRR({"lat": range(2, 4), "lon": "<=2"}, ridge=[0.1, 1.0]),
        dr.HOLRR(strategy="dual"),
        dr.ReducedRank(input_rank=0.9, missing="impute"),
        dr.KernelHOLRR(landmarks=20),
    ],
)
def test_a_loaded_model_is_the_saved_one(model, fields, tmp_path):
    x, y = fields
    y[:, 0, 0] = np.nan
    model.fit(x, xr.Dataset({"a": y, "b": 2 * y}), cell_weight="coslat").save(tmp_path / "model", moments=True)
    loaded = dr.load(tmp_path / "model")
    assert (type(loaded), loaded.get_params(), repr(loaded)) == (type(model), model.get_params(), repr(model))
    xr.testing.assert_identical(loaded.predict(x), model.predict(x))
    xr.testing.assert_identical(loaded.cv_results_, model.cv_results_)
    xr.testing.assert_allclose(loaded.refit(ridge=9.0).predict(x), model.refit(ridge=9.0).predict(x))


def test_the_dual_form_does_not_store_its_samples_unless_asked(fields, tmp_path):
    dr.HOLRR(strategy="dual").fit(*fields).save(tmp_path / "model")
    with pytest.raises(InputError, match="saved without them"):
        dr.load(tmp_path / "model").refit(ridge=1.0)


def test_xarray_opens_the_store(saved):
    model, path = saved
    tree = xr.open_datatree(path, engine="zarr")
    np.testing.assert_array_equal(tree["regression.tucker.core"], model.core_)
    np.testing.assert_array_equal(tree["y_layout.cells.coords.labeled"].lat, model.coef_.lat)


def test_code_is_never_stored(fields, tmp_path):
    model = dr.KernelHOLRR(kernel=laplacian_kernel).fit(*fields)
    model.save(tmp_path / "model")
    with pytest.raises(StorageError, match=r"laplacian_kernel.*kernel="):
        dr.load(tmp_path / "model")
    loaded = dr.load(tmp_path / "model", kernel=laplacian_kernel)
    xr.testing.assert_identical(loaded.predict(fields[0]), model.predict(fields[0]))


@pytest.mark.parametrize("name", ["zarr.json", "regression.tucker.core/c.0.0.0", "regression.outputs.centre/zarr.json"])
@pytest.mark.parametrize("damage", ["delete", "truncate", "flip"])
def test_damage_is_refused_by_name(saved, name, damage):
    file = saved[1] / name
    content = file.read_bytes()
    flipped = content.replace(b"hPa", b"kPa") if name == "zarr.json" else content[:-1] + bytes([content[-1] ^ 1])
    file.unlink() if damage == "delete" else file.write_bytes(content[:-5] if damage == "truncate" else flipped)
    with pytest.raises(StorageError, match=name):
        dr.load(saved[1])


def test_a_newer_format_is_refused_by_name(saved):
    root = saved[1] / "zarr.json"
    description = json.loads(root.read_text())
    description["attributes"] |= {"daskreg_format": 99, "daskreg_version": "9.0"}
    root.write_text(json.dumps(description))
    with pytest.raises(StorageError, match=r"format 99.*daskreg 9\.0"):
        dr.load(saved[1])


def test_a_failed_save_leaves_the_previous_model(saved, fields, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    model, path = saved
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(LocalFileSystem, "pipe_file", full_disk)
        dr.Ridge().fit(*fields).save(path)
    assert dr.load(path).rank_ == model.rank_
    assert [entry.name for entry in path.parent.iterdir()] == [path.name]


def test_a_save_killed_between_its_two_moves_leaves_a_model(saved):
    model, path = saved
    shutil.move(path, f"{path}.previous")
    assert dr.load(path).rank_ == model.rank_


def test_other_data_is_never_replaced(saved, fields, tmp_path):
    fields[1].to_zarr(tmp_path / "data.zarr", consolidated=False)
    with pytest.raises(StorageError, match="left alone"):
        saved[0].save(tmp_path / "data.zarr")
    with pytest.raises(StorageError, match="not a daskreg model"):
        dr.load(tmp_path / "data.zarr")
