"""Data, checkpoints, models and predictions on a real S3 server (SeaweedFS)."""

import json
import time
from contextlib import ExitStack

import fsspec
import numpy as np
import pytest
import xarray as xr

import daskreg as dr
from daskreg.errors import StorageError

pytestmark = pytest.mark.slow

KEY, SECRET = "made-up-key-id", "made-up-secret-value"


class Server:
    """The S3 gateway is a process of its own, so that it can be stopped while the data stays."""

    def __init__(self, shell, folder, stack):
        self.shell, self.folder, self.stack = shell, folder, stack
        master, master_rpc, volume, volume_rpc, filer, filer_rpc, self.port, self.rpc = shell.ports(8)
        self.filer = f"127.0.0.1:{filer}.{filer_rpc}"
        identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        ports = {"master": (master, master_rpc), "volume": (volume, volume_rpc), "filer": (filer, filer_rpc)}
        flags = [
            f"-{name}.port{kind}={n}"
            for name, pair in ports.items()
            for kind, n in zip(("", ".grpc"), pair, strict=True)
        ]
        flags += ["-ip=127.0.0.1", f"-dir={folder}", "-filer", "-volume.max=64", "-master.volumeSizeLimitMB=1000"]
        stack.enter_context(shell.started("weed", "server", *flags, log=folder / "log", cwd=folder))
        self.options = {"endpoint_url": f"http://127.0.0.1:{self.port}", "key": KEY, "secret": SECRET}
        self.table = "[storage.s3]\n" + "\n".join(f'{name} = "{value}"' for name, value in self.options.items())
        self.start()

    def start(self):
        flags = [f"-filer={self.filer}", f"-port={self.port}", f"-port.grpc={self.rpc}", "-port.iceberg=0"]
        flags += ["-ip.bind=127.0.0.1", "-config=s3.json", "-localSocket=s3.socket"]
        log = self.folder / "log"
        started = log.read_text().count("Start Seaweed S3")
        self.gateway = self.stack.enter_context(self.shell.started("weed", "s3", *flags, log=log, cwd=self.folder))
        self.shell.until(lambda: log.read_text().count("Start Seaweed S3") > started)

    def stop(self):
        self.shell.kill(self.gateway)


@pytest.fixture(scope="module")
def s3(shell, study, tmp_path_factory):
    shell.need("weed")
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        for name, value in {"AWS_EC2_METADATA_DISABLED": "true", "AWS_DEFAULT_REGION": "us-east-1"}.items():
            patch.setenv(name, value)
            shell.environment[name] = value
        server = Server(shell, tmp_path_factory.mktemp("s3"), stack)
        patch.setitem(fsspec.config.conf, "s3", server.options)  # for this process; jobs have it in their file
        server.files = fsspec.filesystem("s3", use_listings_cache=False)
        server.files.mkdir("bucket")
        server.files.put(str(study.store), "bucket/data.zarr", recursive=True)
        yield server


def job_on(s3, study, folder, model="holrr", cluster="workers = 2", more=""):
    output = f"s3://bucket/{folder.name}"
    return study.job(
        folder / "job.toml", model, cluster, "s3://bucket/data.zarr", output, f"{more}\n{s3.table}"
    ), output


@pytest.mark.parametrize("model", ["holrr", "chains"])
def test_results_equal_the_local_ones_and_hold_no_credentials(s3, shell, study, tmp_path, model):
    job, output = job_on(s3, study, tmp_path, model)
    done = shell.run("daskreg", "run", job)
    print(done.stderr)
    study.check(model, output)
    stored = s3.files.cat([name for name in s3.files.find(output) if "/c." not in name])
    for text in [*stored.values(), (done.stdout + done.stderr).encode()]:
        assert b"Unclosed" not in text
        assert KEY.encode() not in text and SECRET.encode() not in text
    assert shell.run("daskreg", "run", job).stdout.count("up to date") == 2


def test_a_killed_prediction_does_not_open_and_is_resumed(s3, shell, study, tmp_path):
    job, output = job_on(s3, study, tmp_path)
    with shell.started("daskreg", "run", job, log=tmp_path / "log"):
        shell.until(lambda: s3.files.find(f"{output}/predictions.zarr/y"), pause=0.02)
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(f"{output}/predictions.zarr")
    assert "was done by an earlier run" in shell.run("daskreg", "run", job).stderr
    study.check("holrr", output)


@pytest.mark.parametrize("stage", ["model.zarr.checkpoint", "predictions.zarr/y"])
def test_an_outage_is_waited_out(s3, shell, study, tmp_path, stage):
    (job, output), log = job_on(s3, study, tmp_path), tmp_path / "log"
    with shell.started("daskreg", "run", job, log=log) as process:
        shell.until(lambda: s3.files.find(f"{output}/{stage}"), pause=0.02)
        s3.stop()
        time.sleep(25)  # longer than the S3 library's own retries
        s3.start()
        assert process.wait(90) == 0, log.read_text()
    print(log.read_text())
    study.check("holrr", output)


def test_a_long_outage_is_a_clear_error_and_loses_nothing(s3, shell, study, tmp_path):
    (job, output), log = job_on(s3, study, tmp_path, more='outage = "1s"'), tmp_path / "log"
    with shell.started("daskreg", "run", job, log=log) as process:
        shell.until(lambda: s3.files.find(f"{output}/model.zarr.checkpoint"), pause=0.02)
        s3.stop()
        status = process.wait(100)
    s3.start()
    print(log.read_text())
    assert status == 1 and "once the storage is back" in log.read_text() and "Traceback" not in log.read_text()
    assert "was done by an earlier run" in shell.run("daskreg", "run", job).stderr
    study.check("holrr", output)


def test_wrong_credentials_are_refused_before_the_start(s3, shell, study, tmp_path):
    job, _ = job_on(s3, study, tmp_path)
    job.write_text(job.read_text().replace(SECRET, "another-made-up-secret"))
    failed = shell.run("daskreg", "run", job, check=False)
    assert failed.stderr == "Error: data: Cannot read bucket/data.zarr: Forbidden.\n"


def test_other_formats_and_replacing(s3, tmp_path):
    data = dr.simulate_climate()
    data.to_netcdf(tmp_path / "climate.nc")
    s3.files.put_file(tmp_path / "climate.nc", "bucket/climate.nc")
    for rank, name in [(2, "out.zarr"), (3, "out.zarr"), (2, "out.nc"), (3, "out.nc")]:
        (tmp_path / "job.toml").write_text(
            '[data]\nx = "s3://bucket/clim*.nc"\nx_var = "sst"\ny_var = "temperature"\n'
            f'[model]\nname = "reduced-rank"\nrank = {rank}\nridge = 1.0\n'
            f'[output]\nmodel = "s3://bucket/small/model.zarr"\npredictions = "s3://bucket/small/{name}"'
        )
        dr.run_job(tmp_path / "job.toml", overwrite=True)
        s3.files.get(f"bucket/small/{name}", str(copy := tmp_path / f"{rank}{name}"), recursive=True)
        expected = dr.ReducedRank(rank, 1.0).fit(data.sst, data.temperature).predict(data.sst)
        np.testing.assert_allclose(xr.open_dataset(copy).temperature, expected, rtol=1e-5)
    assert not [name for name in s3.files.find("bucket/small") if ".partial" in name or ".previous" in name]
    with pytest.raises(StorageError, match="exists"):
        dr.write_predictions(dr.load("s3://bucket/small/model.zarr"), data.sst, "s3://bucket/small/out.zarr")
