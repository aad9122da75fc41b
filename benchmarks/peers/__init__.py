"""What does daskreg's jobs without it, behind one interface.

A peer has `fit(x, y)` and `predict(x)` on arrays with samples first, and may have `predict_interval(x)` or
`backtest(series)`. A cluster's peer takes Dask arrays, and predicts lazily.
"""
