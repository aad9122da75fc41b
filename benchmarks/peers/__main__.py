"""The script that a user would write around a peer: `python -m benchmarks.peers METHOD MODEL STORE OUTPUT`."""

import sys

import joblib
import xarray as xr


def main(operation, model, store, output):
    peer, data = joblib.load(model), xr.open_zarr(store, consolidated=False, chunks=None)
    if operation == "fit":
        joblib.dump(peer.fit(data.x.values, data.y.values if "y" in data else None), output)
    elif operation == "backtest":
        print(len(peer.backtest(data.x.values)))
    else:
        bounds = peer.predict_interval(data.x.values) if operation == "predict_interval" else ()
        arrays = map(xr.DataArray, [peer.predict(data.x.values), *bounds])
        named = dict(zip(("y", "lower", "upper"), arrays, strict=False))
        xr.Dataset(named).to_zarr(output, mode="w", consolidated=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
