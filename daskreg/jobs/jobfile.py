"""Reading a job file. docs/cluster-jobs.md lists its keys."""

import inspect
import json
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from daskreg.errors import DaskregError, InputError, StorageError
from daskreg.jobs.cluster_settings import ClusterSettings, is_scheduler_file, read_duration
from daskreg.jobs.paths import check_apart
from daskreg.jobs.training import DataSettings, Texts, as_list
from daskreg.labels.tables import read_table


@dataclass(frozen=True)
class PredictSettings:
    """By default `x` is the X of `[data]`, and `model` is the one that the job fits."""

    x: Texts = ()
    x_var: Texts = ()
    model: str | None = None
    select: Texts = ()
    interval: float | None = None
    dtype: Literal["float64", "float32"] = "float64"
    table: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class OutputSettings:
    model: str | None = None
    predictions: str | None = None
    overwrite: bool = False


@with_config(ConfigDict(extra="forbid", strict=True))
@dataclass(frozen=True)
class Job:
    """`model` and `forecaster` hold constructor arguments, and `storage` fsspec's options for each protocol."""

    output: OutputSettings
    data: DataSettings | None = None
    model: Mapping[str, Any] = field(default_factory=dict)
    forecaster: Mapping[str, Any] | None = None
    predict: PredictSettings = PredictSettings()
    cluster: ClusterSettings = ClusterSettings()  # noqa: RUF009 - it is frozen
    storage: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, repr=False)
    outage: str | None = None


_TABLES = {
    "": Job,
    "output": OutputSettings,
    "data": DataSettings,
    "predict": PredictSettings,
    "cluster": ClusterSettings,
}
_FOR_FORECASTS = ("x", "x_var", "select", "cell_weight", "table")


@contextmanager
def naming(key: str) -> Iterator[None]:
    """Say which key of the job file an error is about."""
    try:
        yield
    except DaskregError as error:
        raise type(error)(f"{key}: {error}") from None


def read_job(path: Path) -> Job:
    """The job, with relative paths taken from the file's own folder. No data is opened."""
    try:
        content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        job = TypeAdapter(Job).validate_json(json.dumps(content, default=str))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    except OSError as error:
        raise StorageError(f"Cannot read the job file {path}: {error.strerror}.") from None
    except ValidationError as error:
        raise InputError("\n  ".join([f"{path} cannot be run.", *_complaints(error)])) from None
    if problems := list(_problems(job)):
        raise InputError("\n  ".join([f"{path} cannot be run.", *problems]))
    job = _with_paths(job, path.absolute().parent)
    if job.outage is not None:
        read_duration(job.outage, "outage")
    inputs = [job.predict.model, *as_list(job.predict.x)]
    inputs += [*as_list(job.data.x), *as_list(job.data.y)] if job.data else []
    with naming("output.model"):
        check_apart([job.output.model], inputs)
    with naming("output.predictions"):
        check_apart([job.output.predictions], [*inputs, job.output.model])
    return job


def _complaints(error: ValidationError) -> list[str]:
    """One for each key. They never quote a value, which could be a secret."""
    complaints: dict[str, str] = {}
    for found in error.errors():
        *tables, name = map(str, found["loc"][:2])
        table = "".join(tables)
        message = found["msg"].replace("Input should", "it must").replace("an object", "a table") + "."
        if found["type"] == "unexpected_keyword_argument":
            known = [entry.name for entry in fields(_TABLES[table])]
            message = "there is no such key. " + _choices(name, known)
        elif found["type"] == "missing":
            message = "it must be given."
        elif found["type"] == "value_error":
            message = str(found["ctx"]["error"])
        elif len(found["loc"]) > 2:
            message = "it must be a text, or a list of texts."
        complaints.setdefault(f"{table}.{name}".lstrip("."), message)
    return [f"{key}: {message}" for key, message in complaints.items()]


def _choices(name: str, known: list[str]) -> str:
    close = get_close_matches(name, known, 1)
    return f"Did you mean {close[0]}?" if close else f"The keys are {', '.join(known)}."


def _problems(job: Job) -> Iterator[str]:
    """What is wrong with keys taken together."""
    output, predict = job.output, job.predict
    if job.data is None:
        if job.model or job.forecaster is not None or output.model or not predict.model:
            yield "data: it must be given, unless the job only predicts from the saved predict.model."
        elif not predict.x:
            yield "predict.x: it must be given, as there is no data table."
    else:
        if not job.data.x:
            yield "data.x: it must be given."
        if not output.model:
            yield "output.model: it must say where to save the model."
        if predict.model:
            yield "predict.model: a job that has a data table predicts from the model that it fits."
        if job.forecaster is not None:
            if "model" in job.forecaster:
                yield "forecaster.model: the forecaster's model is described by the model table."
            for entry in fields(DataSettings):
                if entry.name not in _FOR_FORECASTS and getattr(job.data, entry.name) != entry.default:
                    yield f"data.{entry.name}: a forecaster takes only {', '.join(_FOR_FORECASTS)}."
    if not output.predictions and predict != PredictSettings():
        yield "output.predictions: it must say where to write what the predict table asks for."
    yield from _table_problems("data", job.data.table if job.data else {})
    yield from _table_problems("predict", predict.table)


def _table_problems(table: str, settings: Mapping[str, Any]) -> Iterator[str]:
    known = {name: entry.annotation for name, entry in inspect.signature(read_table).parameters.items()}
    del known["path"]
    for name, value in settings.items():
        if name not in known:
            yield f"{table}.table.{name}: there is no such key. {_choices(name, list(known))}"
            continue
        try:
            TypeAdapter(known[name]).validate_python(value, strict=True)
        except ValidationError:
            yield f"{table}.table.{name}: it must be a text."


def _with_paths(job: Job, folder: Path) -> Job:
    def full(path: Texts) -> Texts:
        if not isinstance(path, str):
            return [str(full(one)) for one in path]
        return path.rstrip("/") if "://" in path else str(folder / Path(path).expanduser())

    def resolved(settings: Any, *names: str) -> Any:
        return settings and replace(settings, **{n: full(path) for n in names if (path := getattr(settings, n))})

    checkpoint, scheduler = job.model.get("checkpoint"), job.cluster.scheduler
    return replace(
        job,
        data=resolved(job.data, "x", "y"),
        predict=resolved(job.predict, "x", "model"),
        output=resolved(job.output, "model", "predictions"),
        model={**job.model, "checkpoint": full(checkpoint)} if isinstance(checkpoint, str) else job.model,
        cluster=resolved(job.cluster, "scheduler") if scheduler and is_scheduler_file(scheduler) else job.cluster,
    )
