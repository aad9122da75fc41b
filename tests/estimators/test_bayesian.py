"""Chains: their draws on any scheduler, their checkpoints and their diagnostics."""

import os
import signal
import subprocess
import sys
import time

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from sklearn.exceptions import ConvergenceWarning

import daskreg as dr
from daskreg.errors import StorageError
from daskreg.maths.bayes import chain
from daskreg.storage.checkpoints import Checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(80, 3, 4))
Y = np.multiply.outer(X[:, 0, 0] + X[:, 1, 0], np.arange(5.0)) + RNG.normal(size=(80, 5))
SETTINGS = {"chains": 2, "warmup": 20, "draws": 110}


def fit(x=X, y=Y, **settings):
    return dr.BayesianTucker(**SETTINGS | settings).fit(x, y)


def assert_same_draws(left, right):
    xr.testing.assert_identical(left.posterior_, right.posterior_)
    np.testing.assert_array_equal(left.predictive_.draws.cores, right.predictive_.draws.cores)
    np.testing.assert_array_equal(left.predict_interval(X), right.predict_interval(X))


@pytest.fixture(scope="module")
def uninterrupted():
    return fit()


@pytest.fixture
def sweeps(monkeypatch):
    """Grows by one entry for each sweep of a chain."""
    calls, sweep = [], chain.sweep
    monkeypatch.setattr(chain, "sweep", lambda *arguments: calls.append(None) or sweep(*arguments))
    return calls


def test_a_cluster_gives_the_same_draws(uninterrupted, client, sweeps):
    assert_same_draws(fit(checkpoint="memory://chains/cluster"), uninterrupted)
    assert not sweeps  # They ran on the workers.


def test_chains_and_seeds_differ(uninterrupted):
    variances = uninterrupted.posterior_["posterior"]["noise_variance"].values
    other = fit(random_state=1, draws=4).posterior_["posterior"]["noise_variance"].values
    assert len({*variances[:, 0], *other[:, 0]}) == 4


def test_the_data_is_read_once():
    reads = []
    y = da.from_array(Y, chunks=(20, -1)).map_blocks(lambda block: reads.append(None) or block, meta=Y[:0])
    fit(y=y, draws=4)
    assert len(reads) == 4


def test_an_interrupted_fit_resumes_past_damage(uninterrupted, tmp_path, monkeypatch, sweeps):
    add, written = Checkpoint.add, []

    def add_until_interrupted(*arguments):
        if len(written) == 3:
            raise KeyboardInterrupt
        written.append(add(*arguments))
        add(*arguments)  # as if the task had run twice

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "add", add_until_interrupted)
        fit(checkpoint=tmp_path)
    torn = max(tmp_path.glob("chain*"), key=lambda path: path.stat().st_mtime_ns)
    torn.write_bytes(torn.read_bytes()[:-100])
    assert_same_draws(fit(checkpoint=tmp_path), uninterrupted)
    assert len(sweeps) < 2 * 260
    sweeps.clear()
    assert_same_draws(fit(checkpoint=tmp_path), uninterrupted)
    assert not sweeps


def test_a_finished_fit_is_extended_to_more_draws_and_chains(uninterrupted, sweeps):
    fit(checkpoint="memory://chains/extended", chains=1, draws=104)
    sweeps.clear()
    assert_same_draws(fit(checkpoint="memory://chains/extended"), uninterrupted)
    assert len(sweeps) == 10 + 130


def test_thinned_draws_are_extended_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(chain, "_VALUES_PER_SWEEP", 1)
    settings = {"rank": (1, 1, 1), "chains": 1, "draws": 210}
    fit(**settings | {"draws": 100}, checkpoint=tmp_path)
    extended = fit(**settings, checkpoint=tmp_path)
    assert_same_draws(extended, fit(**settings))
    assert len(extended.predictive_.draws) == 27


def test_a_checkpoint_remembers_a_seed_that_was_left_open(tmp_path):
    first, longer = (fit(random_state=None, checkpoint=tmp_path, draws=draws) for draws in (4, 8))
    xr.testing.assert_allclose(first.posterior_, longer.posterior_.isel(draw=slice(4)))


def test_a_checkpoint_of_anything_else_is_refused(tmp_path):
    fit(checkpoint=tmp_path / "run", draws=4)
    changed = Y.copy()
    changed[17, 2] += 1e-4
    for other in {"y": changed}, {"y": Y + 1}, {"x": 2 * X}, {"y": Y[::-1]}, {"fit_intercept": False}:
        with pytest.raises(StorageError, match="other data"):
            fit(checkpoint=tmp_path / "run", **other)
    for name, value in {"rank": "<=2", "noise": "iid", "warmup": 21, "random_state": 1}.items():
        with pytest.raises(StorageError, match=f"another setting of {name}"):
            fit(checkpoint=tmp_path / "run", **{name: value})
    fit(da.from_array(X, 7), checkpoint=tmp_path / "run", draws=4)  # Other chunks only round differently.
    with pytest.raises(StorageError, match="not a checkpoint"):
        fit(checkpoint=tmp_path)


@pytest.mark.slow
def test_a_killed_process_resumes_to_the_same_draws(tmp_path):
    np.savez(tmp_path / "data.npz", X=X, Y=Y)
    settings = {"chains": 2, "warmup": 100, "draws": 1500, "checkpoint": str(tmp_path / "run")}
    script = f"import daskreg, numpy; daskreg.BayesianTucker(**{settings}).fit(**numpy.load('data.npz'))"
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as process:
        while process.poll() is None and len(list(tmp_path.glob("run/chain*"))) < 5:
            time.sleep(0.01)
        os.kill(process.pid, signal.SIGKILL)
    assert len(list(tmp_path.glob("run/chain*"))) < 32
    assert_same_draws(fit(**settings), fit(**settings | {"checkpoint": None}))


def test_monitored_coefficients_are_those_of_the_model(uninterrupted):
    for label, trace in uninterrupted.posterior_["posterior"]["coefficient"].groupby("entry"):
        place = tuple(int(digit) for digit in label if digit.isdigit())
        assert trace.mean() == pytest.approx(uninterrupted.coef_[place])


def test_the_mean_drops_only_components_that_monte_carlo_error_hides(rng):
    x = rng.normal(size=(300, 8, 8)) * np.geomspace(0.3, 3, 8)
    signal = np.einsum("nij,i,j,k,l->nkl", x, *rng.normal(size=(4, 8)))
    model = fit(x, (signal + rng.normal(size=signal.shape)) * np.geomspace(1e-3, 1e3, 8), rank=(1, 1, 1, 1))
    draws = np.array([model.predictive_.draws.tucker(index).expand() for index in range(220)])
    assert len(model.regression_.tucker.core) <= 2
    assert np.abs((model.coef_ - draws.mean(0)) / draws.std(0)).max() < 0.15


def test_chains_from_any_rank_find_a_high_one_whose_slices_are_long(rng):
    """A guessed slice of 256 entries would never be accepted."""
    x, rank = rng.normal(size=(400, 16)), (16, 16, 5)
    coefficient = rng.normal(size=rank) @ np.linalg.qr(rng.normal(size=(12, 5))).Q.T * 0.1
    model = fit(x, np.tensordot(x, coefficient, 1) + rng.normal(size=(400, 16, 12)), rank=(16, 16, "auto"), chains=4)
    assert (np.median(model.posterior_["posterior"]["rank"].values, 1) == rank).all()


def test_a_chain_is_not_left_in_a_mode_without_probability(rng, monkeypatch):
    """At rank one, either of two components is a mode, and the weaker is thousands of nats less likely."""
    x = rng.normal(size=(3000, 2, 2))
    y = x * np.diag([1.0, 0.8]) + 0.1 * rng.normal(size=x.shape)
    settings = {"rank": (1, 1, 1, 1), "noise": "iid", "chains": 8, "draws": 50}
    assert fit(x, y, **settings).coef_[0, 0, 0, 0] == pytest.approx(1, abs=0.01)
    monkeypatch.setattr(chain, "is_stranded", lambda *_: False)
    assert fit(x, y, **settings).coef_[0, 0, 0, 0] < 0.9


def test_the_rank_posterior_counts_the_draws(uninterrupted):
    table, ranks = uninterrupted.rank_posterior_, uninterrupted.posterior_["posterior"]["rank"].values
    assert tuple(table.iloc[0, :3]) == uninterrupted.rank_ == (1, 1, 1)
    assert table.probability.sum() == pytest.approx(1)
    assert table.probability[0] == (ranks == 1).all(-1).mean() == uninterrupted.describe()["rank_probability"]


def test_ranks_stay_within_their_bounds():
    ranks = fit(rank=(2, range(2, 4), "<=2"), draws=40).posterior_["posterior"]["rank"].values
    assert (ranks >= (2, 2, 1)).all() and (ranks <= (2, 3, 2)).all()


def test_arviz_reads_the_posterior_and_agrees_with_the_summary(uninterrupted):
    arviz = pytest.importorskip("arviz")
    tree = uninterrupted.posterior_
    data = arviz.from_datatree(tree) if arviz.__version__.startswith("0.") else tree
    theirs = arviz.summary(data, var_names=["noise_variance", "prediction"], round_to="none")
    ours = uninterrupted.summary().rename(columns={"mcse": "mcse_mean"}).loc[theirs.index]
    for column in "mean", "mcse_mean", "ess_bulk", "r_hat":
        np.testing.assert_allclose(ours[column], theirs[column].astype(float), rtol=1e-3)


def test_only_an_unconverged_fit_gives_advice():
    with pytest.warns(ConvergenceWarning, match="have not converged: .* draws=40"):
        short = fit(draws=10)
    assert not short.converged_ and "draws=40" in short.describe()["advice"]
    long = fit(rank=(1, 1, 1), draws=300)
    assert long.converged_ and "advice" not in long.describe()


@pytest.mark.parametrize("flaw", ["no noise", "no signal", "collinear", "empty cells", "three samples", "dual"])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_column_moves_bear_degenerate_data(flaw, rng):
    x = rng.normal(size=(3 if flaw == "three samples" else 40, 5, 6))
    if flaw == "collinear":
        x[:, 1:], x[:, :, 2] = x[:, :1], 1.0
    signal = np.tensordot(x, rng.normal(size=(5, 6, 4, 5)), 2) * (flaw != "no signal")
    y = signal + 0.1 * rng.normal(size=signal.shape) * (flaw != "no noise")
    if flaw == "empty cells":
        x[:, 0], y[:, 0], y[:, :, 1] = np.nan, np.nan, 2.0
    rank = tuple(range(size - 1, size + 1) for size in (5, 6, 4, 5))
    model = fit(x, y, rank=rank, strategy="dual" if flaw == "dual" else "auto", draws=20)
    lower, upper = model.predict_interval(x)
    assert np.mean(((lower <= y) & (y <= upper))[np.isfinite(y)]) > 0.9
