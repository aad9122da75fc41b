"""Running a job file: check everything, start the cluster, and do what an earlier run has not."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import dask
import fsspec.config
import xarray as xr
from dask.tokenize import tokenize
from dask.utils import format_bytes

import daskreg
from daskreg.engine.progress import log
from daskreg.errors import DaskregError, InputError
from daskreg.jobs.clusters import cluster_for
from daskreg.jobs.inputs import Fitted
from daskreg.jobs.jobfile import Job, naming, read_job
from daskreg.jobs.models import build, build_model, from_toml
from daskreg.jobs.paths import check_model_output
from daskreg.jobs.predictions import (
    check_interval,
    load_predictor,
    prediction_identity,
    prediction_size,
    write_predictions,
)
from daskreg.jobs.provenance import data_fingerprint
from daskreg.jobs.training import Training, as_list
from daskreg.labels.layout import Layout
from daskreg.storage.archives import MOMENTS_FOLDER
from daskreg.storage.outputs import check_output, written_identity
from daskreg.storage.replacing import check_writable, locate, remove


def run_job(path: str | PathLike[str], *, check_only: bool = False, overwrite: bool = False) -> dict[str, Any]:
    """Run the job file at `path`, and say what became of each output. `check_only` stops before the cluster starts."""
    began, job = time.perf_counter(), read_job(Path(path))
    overwrite = overwrite or job.output.overwrite
    with _storage_settings(job), ExitStack() as stack:
        # In an allocation every task runs this, and all but one are to become the cluster before they open anything.
        allocated = job.cluster.kind == "slurm-allocation" and not check_only
        if allocated:
            stack.enter_context(cluster_for(0, job.cluster))
        fit = _Fit.plan(job, overwrite) if job.data else None
        predict = _Predict.plan(job, fit, overwrite) if job.output.predictions else None
        stages = {name: stage for name, stage in (("model", fit), ("predictions", predict)) if stage}
        pending = [stage for stage in stages.values() if not stage.done]
        if pending and not check_only:
            if not allocated:
                stack.enter_context(cluster_for(sum(stage.size for stage in pending), job.cluster))
            if fit and not fit.done:
                fit.run(began)
            if predict and not predict.done:
                predict.run()
    state = "to do" if check_only else "written"
    facts = {name: f"{stage.path} ({'up to date' if stage.done else state})" for name, stage in stages.items()}
    return facts | {"seconds": time.perf_counter() - began}


@contextmanager
def _storage_settings(job: Job) -> Iterator[None]:
    before = dict(fsspec.config.conf)
    fsspec.config.conf.update({name: {**before.get(name, {}), **given} for name, given in job.storage.items()})
    try:
        with dask.config.set({"daskreg.outage": job.outage} if job.outage else {}):
            yield
    finally:
        fsspec.config.conf.clear()
        fsspec.config.conf.update(before)


@dataclass(frozen=True)
class _Fit:
    job: Job
    path: str
    model: Any
    training: Training
    layouts: Sequence[Layout]
    identity: str
    done: bool

    @classmethod
    def plan(cls, job: Job, overwrite: bool) -> "_Fit":
        assert job.data is not None and job.output.model is not None
        path = job.output.model
        with naming("model"):
            settings = from_toml(job.model)
            checkpoint = settings.pop("checkpoint", f"{path}.checkpoint")
            if checkpoint is not False and not isinstance(checkpoint, str):
                raise InputError("checkpoint must be a folder, a URL or false.")
            model = build_model(str(settings.pop("name", "holrr")), settings | {"checkpoint": checkpoint or None})
        if job.forecaster is not None:
            with naming("forecaster"):
                model = build(daskreg.Forecaster, "A forecaster", from_toml(job.forecaster) | {"model": model})
        with naming("data"):
            training = job.data.open() if job.forecaster is None else job.data.open_series(model)
        with naming("model" if job.forecaster is None else "forecaster"):
            layouts = training.check(model)
        recipe = json.dumps([{**job.model, "checkpoint": None}, job.forecaster, training.arguments], sort_keys=True)
        with naming("data"):
            identity = tokenize(recipe, data_fingerprint(*training.data.values()))
        with naming("output.model"):
            if not (done := _saved_identity(path) == identity):
                check_model_output(path, overwrite)
        if job.model.get("checkpoint") and not done:
            with naming("model.checkpoint"):
                check_writable(f"{checkpoint}/.probe")
        return cls(job, path, model, training, layouts, identity, done)

    @property
    def size(self) -> int:
        return self.training.size

    def run(self, began: float) -> None:
        log(f"Fitting {type(self.model).__name__} to {format_bytes(self.size)}")
        seconds = self.training.fit(self.model, self.job.cluster.kind, began, fingerprint=self.identity)
        estimator = self.model if self.job.forecaster is None else self.model.model
        # Chains are kept, because a later job can extend them.
        temporary = "checkpoint" not in self.job.model and not hasattr(estimator, "chains")
        if temporary:
            estimator.checkpoint = None
        self.model.save(self.path)
        log(f"Fitted in {seconds:.1f} s, and saved {self.path}")
        if temporary:
            filesystem, folder = locate(f"{self.path}.checkpoint")
            remove(filesystem, f"{folder}/{MOMENTS_FOLDER}")
            if filesystem.exists(folder) and not filesystem.find(folder):
                remove(filesystem, folder)


def _saved_identity(path: str) -> object:
    with suppress(DaskregError):
        return getattr(daskreg.load(path, moments=False), "provenance_", {}).get("fingerprint")
    return None


@dataclass(frozen=True)
class _Predict:
    job: Job
    path: str
    model_path: str
    x: xr.Dataset
    size: int
    overwrite: bool
    done: bool

    @classmethod
    def plan(cls, job: Job, fit: _Fit | None, overwrite: bool) -> "_Predict":
        settings, path = job.predict, str(job.output.predictions)
        model_path = fit.path if fit else str(settings.model)
        with naming("predict.model"):
            saved = load_predictor(model_path, forecasters=True) if fit is None or fit.done else None
        with naming("predict.interval"):
            check_interval(fit.model if fit else saved, settings.interval)
        with naming("predict"):
            x = _inputs(job, fit, saved)
            size = prediction_size(saved, x) if saved else x.nbytes
            identity = saved and prediction_identity(saved, x, settings.interval, settings.dtype)
        with naming("output.predictions"):
            if not (done := saved is not None and written_identity(path) == identity):
                check_output(path, overwrite)
                check_writable(path)
        return cls(job, path, model_path, x, size, overwrite, done)

    def run(self) -> None:
        # From the saved model, as a rerun would be, so that the two know each other's chunks.
        model, settings = load_predictor(self.model_path, forecasters=True), self.job.predict
        log("Predicting")
        write_predictions(
            model, self.x, self.path, interval=settings.interval, dtype=settings.dtype, overwrite=self.overwrite
        )
        log(f"Wrote {self.path}")


def _inputs(job: Job, fit: _Fit | None, saved: Any) -> xr.Dataset:
    """Without an `x` of its own, the prediction is from every sample of the data."""
    settings = job.predict
    if fit is None:
        return Fitted.of(saved).open(settings.x, settings.x_var, settings.select, settings.table)
    data = fit.training.settings
    fitted = Fitted(fit.layouts, as_list(data.select) + as_list(data.x_select))
    x = fitted.open(settings.x or data.x, settings.x_var, settings.select, settings.table or data.table)
    for layout in fit.layouts:
        layout.read(x)
    return x
