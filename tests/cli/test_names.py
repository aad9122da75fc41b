"""One idea has one name in Python, at the command line and in a job file."""

import inspect
from dataclasses import fields

import daskreg as dr
from daskreg.cli.fitting import FitOptions
from daskreg.cli.forecasting import ForecasterOptions
from daskreg.cli.options import ClusterOptions, ModelOptions, TableOptions
from daskreg.jobs.cluster_settings import ClusterSettings
from daskreg.jobs.models import MODELS, model_class
from daskreg.jobs.training import DataSettings


def names(settings):
    return {field.name for field in fields(settings)}


def arguments(function):
    return set(inspect.signature(function).parameters) - {"self"}


def test_options_are_the_keys_of_a_job_file():
    assert names(FitOptions) == names(DataSettings) - {"x", "y", "table"}
    assert names(ClusterOptions) == names(ClusterSettings) - {"kind", "options"}


def test_options_are_pythons_arguments():
    assert names(TableOptions) == arguments(dr.read_table) - {"path", "variables"}
    assert names(ForecasterOptions) == arguments(dr.Forecaster) - names(ModelOptions)
    assert names(ModelOptions) - {"model", "set"} <= {name for kind in MODELS for name in arguments(model_class(kind))}
    assert arguments(dr.HOLRR.fit) - {"X", "Y"} <= names(FitOptions)


def test_models_agree_on_what_they_share():
    defaults = {}
    for kind in map(model_class, MODELS):
        assert inspect.signature(kind.fit) == inspect.signature(dr.HOLRR.fit)
        for name, parameter in inspect.signature(kind).parameters.items():
            assert defaults.setdefault(name, parameter.default) == parameter.default, (kind, name)
