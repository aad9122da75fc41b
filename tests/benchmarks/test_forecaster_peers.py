import dask.array as da
import numpy as np
from sklearn.linear_model import Ridge

from benchmarks.forecasting import field
from benchmarks.peers.forecaster import Lagged
from benchmarks.peers.forecaster_on_dask import DaskLagged


def test_the_peers_agree_and_their_intervals_cover():
    series = field(900, (2, 3)).astype(float)
    lazy, plain, on_dask = da.from_array(series, (200, -1, -1)), Lagged(Ridge(30.0)), DaskLagged(np.array([30.0, 1e7]))
    np.testing.assert_allclose(on_dask.backtest(lazy), plain.backtest(series))
    np.testing.assert_allclose(on_dask.fit(lazy).predict(lazy), plain.fit(series).predict(series))
    truth = np.lib.stride_tricks.sliding_window_view(series[3:], 6, axis=0)
    for lower, upper in (plain.predict_interval(series[:-6]), on_dask.predict_interval(lazy[:-6])):
        assert 0.93 < float(((lower < truth) & (truth < upper)).mean()) < 0.97
