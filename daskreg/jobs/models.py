"""The models by the names that the command line and job files use."""

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import daskreg
from daskreg.errors import InputError

MODELS = {
    "holrr": "HOLRR",
    "ridge": "Ridge",
    "reduced-rank": "ReducedRank",
    "kernel-holrr": "KernelHOLRR",
    "tucker-map": "TuckerMAP",
    "bayesian-tucker": "BayesianTucker",
}
_RANGE = re.compile(r"(\d+):(\d+)")


def model_class(name: str) -> Any:
    """The class's own name will do too, as will underscores."""
    for class_name in MODELS.values():
        if class_name.lower() == re.sub("[-_]", "", name.lower()):
            return getattr(daskreg, class_name)
    raise InputError(f"There is no model {name!r}. The models are {', '.join(MODELS)}.")


def build_model(name: str, settings: Mapping[str, Any]) -> Any:
    """The model called `name`, with `settings` as its constructor's arguments."""
    return build(model_class(name), name, settings)


def build(kind: Any, name: str, settings: Mapping[str, Any]) -> Any:
    known = inspect.signature(kind).parameters
    for setting, value in settings.items():
        if setting not in known:
            raise InputError(f"{name} has no setting {setting!r}. Its settings are {', '.join(known)}.")
        if known[setting].annotation is bool and not isinstance(value, bool):
            raise InputError(f"{setting} must be true or false, not {value!r}.")
    return kind(**settings)


def from_toml(table: Mapping[str, Any]) -> dict[str, Any]:
    """Constructor arguments from a job file's table, where "2:8" and "16,8" mean what they do as options."""

    def read(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: read(entry) for name, entry in value.items()}
        if isinstance(value, list):
            return tuple(map(read, value))
        return parse_setting(value) if isinstance(value, str) and ("," in value or _RANGE.fullmatch(value)) else value

    settings = {name: value if name == "checkpoint" else read(value) for name, value in table.items()}
    if isinstance(settings.get("prior"), Mapping):
        settings["prior"] = build(daskreg.Prior, "prior", settings["prior"])
    return settings


def parse_setting(text: str) -> Any:
    """A Python value from "8", "0.9", "auto", "2:8" (a range), "16,<=8,3" or "lat=4,lon=8"."""
    entries = [entry.strip() for entry in text.strip("()[] ").split(",")]
    named = [re.fullmatch(r"([^=<]+)=(.+)", entry) for entry in entries]
    if all(named):
        return {match[1].strip(): _parse_value(match[2].strip()) for match in named if match}
    return _parse_value(entries[0]) if len(entries) == 1 else tuple(map(_parse_value, filter(None, entries)))


def _parse_value(text: str) -> Any:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    if ends := _RANGE.fullmatch(text):
        return range(int(ends[1]), int(ends[2]) + 1)
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)
