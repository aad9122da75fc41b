import dask.array as da
import numpy as np
import pytest

import daskreg as dr
from benchmarks.peers.tucker import PlainGibbs, PlainMAP

RANK = (2, 2, 2, 1)
PAIRS = [
    (PlainMAP(RANK), dr.TuckerMAP(RANK)),
    (PlainGibbs(RANK, 2, 20, 60), dr.BayesianTucker(RANK, noise="iid", chains=2, warmup=20, draws=60)),
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(("peer", "model"), PAIRS, ids=["map", "gibbs"])
def test_a_peer_gives_our_predictions_and_intervals(peer, model, lazy, rng):
    factors = [rng.normal(size=shape) for shape in zip((4, 3, 5, 2), RANK, strict=True)]
    x = 2 + rng.normal(size=(1500, 4, 3))
    y = np.einsum("nij,abcd,ia,jb,kc,ld->nkl", x, rng.normal(size=RANK), *factors, optimize=True)
    y += 7 + rng.normal(size=y.shape)
    given = [da.from_array(array, (500, -1, -1)) if lazy else array for array in (x, y)]
    bounds = peer.fit(*given).predict_interval(given[0])
    assert isinstance(bounds[0], da.Array) == lazy
    np.testing.assert_allclose(peer.predict(given[0]), model.fit(x, y).predict(x), atol=0.1)
    np.testing.assert_allclose(np.array(bounds), model.predict_interval(x), atol=0.12)
