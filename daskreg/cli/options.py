"""The options that several commands share. Anything slow to import is imported late, to keep --help quick."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from daskreg.errors import InputError
from daskreg.jobs.models import MODELS, build_model, parse_setting

if TYPE_CHECKING:
    from daskreg.jobs.training import DataSettings


def option(help: str, panel: str | None = None, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(help=help, rich_help_panel=panel, metavar=metavar, show_default=False, **more)


Texts = list[str] | None
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, for scripts.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace an output that exists.")]
Select = Annotated[
    Texts, option("Keep some labels: time=1979:2010 or level=500,850. May be repeated.", "Data", "DIM=LABELS")
]


Dtype = Annotated[Literal["float64", "float32"], typer.Option(help="The type of the values written.")]
Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="X [Y]",
        help="A Zarr store, a NetCDF file, a quoted glob or a table. Give one if it holds both X and Y.",
        show_default=False,
    ),
]


def names(values: Iterable[str] | None) -> list[str]:
    """The names in an option that may be repeated or hold commas."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


@dataclass(frozen=True)
class PairOptions:
    """Each option is the key of the same name in a job file's `[data]`."""

    x_var: Annotated[Texts, option("The variables of X.", "Data", "NAMES")] = None
    y_var: Annotated[Texts, option("The variables of Y.", "Data", "NAMES")] = None
    select: Select = None
    x_select: Annotated[Texts, option("Like --select, for X alone.", "Data", "DIM=LABELS")] = None
    y_select: Annotated[Texts, option("Like --select, for Y alone.", "Data", "DIM=LABELS")] = None
    align: Annotated[
        str | None, option("Where X and Y differ in times: overlap, year, month, day, hour or position.", "Data", "HOW")
    ] = None
    sample_weight: Annotated[str | None, option("A coordinate of sample weights.", "Data", "NAME")] = None

    def settings(self, sources: Sequence[str], tables: "TableOptions") -> "DataSettings":
        from daskreg.jobs.training import DataSettings

        if len(sources) > 2:
            raise InputError(f"Got {len(sources)} paths for X and Y. Put quotes around a glob, as in 'sst_*.nc'.")
        given = {name: value for name, value in asdict(self).items() if value is not None}
        given |= {name: names(given[name]) for name in ("x_var", "y_var", "sample_dim") if name in given}
        return DataSettings(sources[0], sources[-1], **given, table=tables.settings())


@dataclass(frozen=True)
class ModelOptions:
    """Each option is the constructor argument of the same name. One that is left out keeps the model's default."""

    model: Annotated[str | None, option(f"{', '.join(MODELS)}. By default holrr.", "Model", "NAME")] = None
    rank: Annotated[str | None, option("auto, or 16,8,'<=8',full, or lat=4,lon=8.", "Model", "RANKS")] = None
    ridge: Annotated[str | None, option("auto, a number, or a list to choose from.", "Model", "NUMBER")] = None
    missing: Annotated[str | None, option("For gaps: raise, drop or impute.", "Model", "CHOICE")] = None
    cv: Annotated[int | None, option("Cross-validation folds.", "Model")] = None
    gap: Annotated[int | None, option("Samples left out between folds.", "Model")] = None
    strategy: Annotated[str | None, option("auto, primal, dual or projected.", "Model", "CHOICE")] = None
    input_rank: Annotated[str | None, option("Project X: ranks, or a share such as 0.9.", "Model", "RANKS")] = None
    kernel: Annotated[str | None, option("rbf, polynomial or linear.", "Model", "CHOICE")] = None
    gamma: Annotated[str | None, option("The kernel's scale, or auto.", "Model", "NUMBER")] = None
    noise: Annotated[str | None, option("For Tucker models: separable or iid.", "Model", "CHOICE")] = None
    chains: Annotated[int | None, option("MCMC chains.", "Model")] = None
    warmup: Annotated[int | None, option("Sweeps to discard in each chain.", "Model")] = None
    draws: Annotated[int | None, option("Draws to keep in each chain.", "Model")] = None
    checkpoint: Annotated[str | None, option("A folder or URL that lets a killed fit resume.", "Model", "PATH")] = None
    random_state: Annotated[int | None, option("The seed.", "Model")] = None
    set: Annotated[Texts, option("Any other setting, such as fit_intercept=false.", "Model", "NAME=VALUE")] = None

    def settings(self) -> dict[str, Any]:
        given = {name: value for name, value in asdict(self).items() if value is not None}
        given.pop("model", None)
        for entry in given.pop("set", ()):
            name, equals, value = entry.partition("=")
            if not equals:
                raise InputError(f"--set takes NAME=VALUE, not {entry!r}.")
            given[name.replace("-", "_")] = value
        return {
            name: parse_setting(value) if isinstance(value, str) and name != "checkpoint" else value
            for name, value in given.items()
        }

    def build(self, like: Any = None) -> Any:
        """The model asked for or, if none is named, one `like` another but for the options given."""
        if self.model is None and hasattr(like, "get_params"):
            settings = like.get_params(deep=False) | {"checkpoint": None} | self.settings()
            return build_model(type(like).__name__, settings)
        return build_model(self.model or "holrr", self.settings())


@dataclass(frozen=True)
class TableOptions:
    """Each option is an argument of `read_table`."""

    time_column: Annotated[str | None, option("The column of dates.", "Tables", "NAME")] = None
    keys: Annotated[Texts, option("The columns that name a station.", "Tables", "NAMES")] = None
    columns: Annotated[str | None, option("In a wide table, what the columns are.", "Tables", "DIM")] = None
    date_format: Annotated[str | None, option("Such as %d/%m/%Y.", "Tables", "FORMAT")] = None
    decimal: Annotated[str | None, option("The decimal mark.", "Tables", "MARK")] = None
    na_values: Annotated[Texts, option("Further markers of a gap.", "Tables", "VALUE")] = None
    encoding: Annotated[str | None, option("By default UTF-8.", "Tables", "NAME")] = None

    def settings(self) -> dict[str, Any]:
        given = asdict(self) | {"keys": names(self.keys)}
        return {name: value for name, value in given.items() if value}


@dataclass(frozen=True)
class ClusterOptions:
    scheduler: Annotated[str | None, option("A running scheduler's address or file.", "Cluster", "ADDRESS")] = None
    workers: Annotated[
        int | None, option("Local worker processes. By default none, or one a core for large data.", "Cluster", min=0)
    ] = None
    threads: Annotated[int | None, option("Each local worker's threads. By default one.", "Cluster")] = None
    memory: Annotated[str | None, option("Each local worker's limit, such as 4GB.", "Cluster", "SIZE")] = None
    timeout: Annotated[str | None, option("How long to wait for a worker, such as 5m.", "Cluster", "TIME")] = None

    @property
    def kind(self) -> Literal["local", "scheduler"]:
        return "local" if self.scheduler is None else "scheduler"

    def start(self, size: int) -> AbstractContextManager[None]:
        """The scheduler for a job that reads `size` bytes."""
        from daskreg.jobs.cluster_settings import ClusterSettings
        from daskreg.jobs.clusters import cluster_for

        return cluster_for(size, ClusterSettings(**asdict(self)))
