import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml

import daskreg as dr
from daskreg.cli.app import main
from daskreg.errors import StorageError
from daskreg.jobs import running
from daskreg.jobs.jobfile import read_job

DEPLOY = Path(__file__).parents[2] / "deploy"
RANK = 'rank = [3, "2:3", 2]'
DATA = '[data]\nx = "data.zarr"\nx_var = "pressure"\ny_var = ["temperature"]'


def command(capsys, *arguments):
    with pytest.raises(SystemExit) as stop:
        main([*map(str, arguments), "--json"])
    out, error = capsys.readouterr()
    assert not stop.value.code, error
    return json.loads(out)


def states(facts):
    return [facts[name].rpartition("(")[2][:-1] for name in ("model", "predictions")]


def test_a_job_equals_python_and_records_what_made_it(job, fields, tmp_path, capsys):
    path = job("[model]", 'select = "time=2000:2003"\ncell_weight = "coslat"\n[model]')
    assert states(command(capsys, "run", path, "--check-only")) == ["to do"] * 2
    assert {entry.name for entry in tmp_path.iterdir()} == {"data.zarr", "job.toml"}
    assert states(command(capsys, "run", path)) == ["written"] * 2
    x, y = fields
    expected = dr.HOLRR((3, range(2, 4), 2)).fit(x[:48], y[:48], cell_weight="coslat").predict(x)
    xr.testing.assert_allclose(xr.open_zarr(tmp_path / "predictions.zarr").temperature, expected)
    assert {entry.name for entry in tmp_path.iterdir()} == {"data.zarr", "job.toml", "model.zarr", "predictions.zarr"}

    info = command(capsys, "info", tmp_path / "model.zarr")
    assert info["Y_source"]["sizes"] == {"time": 48, "lat": 4, "lon": 3}
    assert info["data_settings"] == {"select": "time=2000:2003", "cell_weight": "coslat"}
    assert info["versions"]["numpy"] == np.__version__ and info["timings"]["fit"] > 0
    assert not hasattr(dr.load(tmp_path / "model.zarr").refit(ridge=2.0), "provenance_")


def test_a_rerun_does_what_is_left_and_never_keeps_a_stale_output(job, fields, tmp_path):
    dr.run_job(job())
    assert states(dr.run_job(job())) == ["up to date"] * 2
    shutil.rmtree(tmp_path / "predictions.zarr")
    assert states(dr.run_job(job())) == ["up to date", "written"]
    with pytest.raises(StorageError, match=r"output\.predictions: .* exists"):
        dr.run_job(job(more='[predict]\ndtype = "float32"'))
    with pytest.raises(StorageError, match=r"output\.model: .* exists"):
        dr.run_job(job(RANK, "rank = [2, 2, 2]"))
    (2 * fields[1][20:40]).drop_vars(["time", "lat", "lon"]).to_zarr(
        tmp_path / "data.zarr", region={"time": slice(20, 40)}, consolidated=False
    )
    assert states(dr.run_job(job(more="overwrite = true"))) == ["written"] * 2


def test_netcdf_files_are_known_again(job, fields, tmp_path):
    for name, rows in (("a", slice(30)), ("b", slice(30, None))):
        xr.merge(fields, combine_attrs="drop_conflicts").isel(time=rows).to_netcdf(tmp_path / f"{name}.nc")
    path = job("data.zarr", "?.nc", "predictions.zarr", "out/p.nc")
    assert [states(dr.run_job(path)) for _ in range(2)] == [["written"] * 2, ["up to date"] * 2]


def test_keys_take_the_texts_that_options_take(job, tmp_path):
    changes = '"pressure"', '"pressure, temperature"', RANK, 'rank = "3,<=1,2"'
    dr.run_job(job(*changes, "[model]", 'x_select = "site=a,b"\n[model]', more='[predict]\nx = ["data.zarr"]'))
    model = dr.load(tmp_path / "model.zarr")
    assert model.rank_ == (3, 1, 2) and model.variables_["X"] == ("pressure", "temperature")
    assert xr.open_zarr(tmp_path / "predictions.zarr").temperature.shape == (60, 4, 3)


def test_a_failed_save_keeps_the_pass(job, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(dr.HOLRR, "save", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            dr.run_job(job())
    dr.run_job(job())
    assert "Reducing moments: 100% was done by an earlier run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[data]", "[data", "not valid TOML"),
        ("x_var", "x_vars", r"data\.x_vars: there is no such key\. Did you mean x_var\?"),
        ('x = "data.zarr"', "", r"data\.x: it must be given"),
        ('"pressure"', "3", r"data\.x_var: it must be a text, or a list"),
        ('"pressure"', '"wind"', "data: .*wind"),
        ("[model]", "table = {key = 'a'}\n[model]", r"data\.table\.key: .* keys\?"),
        ("[model]", "table = {encoding = 8}\n[model]", r"data\.table\.encoding: it must be a text"),
        ('"data.zarr"', "[]", r"data\.x: it must be given"),
        ("[output]", "[forecaster]\nmodel = 'ridge'\n[output]", r"forecaster\.model: .* the model table"),
        ("data.zarr", "absent.zarr", "data: .*absent.zarr does not exist"),
        ("data.zarr", "unknown://name:password@host/a.zarr", r"data: Cannot use unknown://\*\*\*@host"),
        (RANK, "rank = [3, 9, 2]", "model: .*lat"),
        (RANK, "rnak = 3", "model: holrr has no setting 'rnak'"),
        (RANK, 'fit_intercept = "no"', "model: fit_intercept must be true or false"),
        (RANK, 'name = "lasso"', "model: There is no model 'lasso'"),
        (RANK, "checkpoint = 3", "model: checkpoint must be"),
        (RANK, 'checkpoint = "job.toml/below"', r"model\.checkpoint: Cannot write"),
        ('model = "model.zarr"', "", r"output\.model: it must say"),
        ("model.zarr", "data.zarr", r"output\.model: .* is also the path"),
        ("predictions.zarr", "./data.zarr/", r"output\.predictions: .* is also the path"),
        ("[model]", "align = 'week'\n[model]", r"data\.align: it must be 'exact'"),
        ("predictions.zarr", "predictions.txt", r"output\.predictions: .* must end in"),
        ("[output]", "[predict]\ninterval = 0.9\n[output]", r"predict\.interval: A HOLRR gives no intervals"),
        (RANK, "name = 'TuckerMAP'\n[predict]\ninterval = 95", r"predict\.interval: .* between 0 and 1"),
        ("[output]", "[predict]\nselect = 'site=a,b'\n[output]", "predict: .*site"),
        ("[output]", "[forecaster]\n[output]", r"data\.y_var: a forecaster takes only"),
        ("[output]", "[cluster]\nkind = 'yarn'\n[output]", r"cluster\.kind: it must be 'local'"),
        ("[output]", "[cluster]\nworkers = 'two'\n[output]", r"cluster\.workers: it must be a valid integer"),
        ("[output]", "[cluster]\nmemory = '4'\n[output]", "cluster: memory must be a size"),
        ("[output]", "[cluster]\nkind = 'pbs'\nworkers = 2\n[output]", "cluster: memory must be given"),
        ("[output]", "[storage]\nsecret = 'password'\n[output]", r"storage\.secret: it must be a table"),
        ("[data]", "outage = 'long'\n[data]", "outage must be a duration"),
    ],
)
def test_a_mistake_names_its_key_before_anything_starts(job, monkeypatch, old, new, message):
    monkeypatch.delattr(running, "cluster_for")
    with pytest.raises(dr.DaskregError, match=message) as caught:
        dr.run_job(job(old, new))
    assert "password" not in str(caught.value)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_chains_are_extended_by_a_later_job_and_predict_alone(job, fields, tmp_path, capsys):
    chains = (
        'name = "bayesian-tucker"\nrank = [2, 2, 2]\nchains = 1\nwarmup = 10\nprior = {{rank_odds = 0.4}}\ndraws = {}'
    )
    dr.run_job(job(RANK, chains.format(10)))
    dr.run_job(job(RANK, chains.format(20)), overwrite=True)
    assert "Chain 0: " in capsys.readouterr().err
    predict = '[predict]\nmodel = "model.zarr"\nx = "data.zarr"\ninterval = 0.9'
    dr.run_job(
        job(DATA, predict, RANK, "", 'model = "model.zarr"\npredictions = "predictions', 'predictions = "bounds')
    )
    lower, _ = dr.load(tmp_path / "model.zarr").predict_interval(fields[0], 0.9)
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "bounds.zarr").temperature_lower, lower)


def test_a_forecasting_job(job, fields, tmp_path):
    forecaster = "ridge = 1.0\n[forecaster]\nlags = [1, 2]\nhorizon = 2\n[predict]\ninterval = 0.9"
    path = job('x_var = "pressure"\ny_var', "x_var", RANK, f'name = "ridge"\n{forecaster}')
    dr.run_job(path)
    expected = dr.Forecaster(dr.Ridge(1.0), (1, 2), 2).fit(fields[1]).forecast(fields[1])
    written = xr.open_zarr(tmp_path / "predictions.zarr")
    np.testing.assert_allclose(written.temperature, expected)
    assert (written.temperature_upper > expected).all() and states(dr.run_job(path)) == ["up to date"] * 2


@pytest.mark.parametrize("model", ["holrr", "ridge", "reduced-rank", "tucker-map"])
def test_moments_of_separate_jobs_merge_into_any_model(job, fields, tmp_path, capsys, model):
    for name, years in (("early", "2000:2001"), ("late", "2002:2003")):
        outputs = 'model = "model.zarr"\npredictions = "predictions.zarr"', f'model = "{name}.zarr"'
        dr.run_job(job("[model]", f'select = "time={years}"\n[model]', *outputs))
    settings = {"holrr": {"rank": (3, 2, 2)}, "ridge": {}, "reduced-rank": {"rank": 2}}.get(model)
    settings = {"rank": (5, 4, 3), "noise": "iid"} if settings is None else settings | {"ridge": 0.5}
    options = [f"--{name}={value}" for name, value in settings.items()]
    command(
        capsys,
        "refit",
        tmp_path / "early.zarr",
        tmp_path / "late.zarr",
        "--model",
        model,
        *options,
        "-o",
        tmp_path / "all",
    )
    merged, (x, y) = dr.load(tmp_path / "all"), fields
    assert len(merged.provenance_["moments_source"]) == 2
    xr.testing.assert_allclose(
        merged.predict(x), type(merged)(**settings).fit(x[:48], y[:48]).predict(x), atol=0.01 * (model == "tucker-map")
    )
    if model != "tucker-map":
        merged.partial_fit(x[48:], y[48:])
        xr.testing.assert_allclose(merged.predict(x), type(merged)(**settings).fit(x, y).predict(x))


def test_a_saved_model_holds_no_credentials(job, tmp_path):
    url = f"memory://name:password@{tmp_path.name}"
    dr.run_job(job(RANK, f'{RANK}\ncheckpoint = "{url}"', more='[storage.memory]\nsecret = "password"'))
    assert dr.load(tmp_path / "model.zarr").checkpoint == f"memory://***@{tmp_path.name}"
    assert not [file for file in tmp_path.glob("*.zarr/**/*") if file.is_file() and b"password" in file.read_bytes()]


def test_the_examples_for_deployment_are_valid(tmp_path):
    embedded = next(yaml.safe_load_all((DEPLOY / "kubernetes/daskjob.yaml").read_text()))["data"]["job.toml"]
    (tmp_path / "job.toml").write_text(embedded)
    kinds = {read_job(path).cluster.kind for path in [*DEPLOY.glob("*/*.toml"), tmp_path / "job.toml"]}
    assert kinds == {"slurm", "slurm-allocation", "scheduler"}
