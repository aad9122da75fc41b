"""The script that a user would write around a peer: `python -m benchmarks.peers fit|predict MODEL STORE OUTPUT`."""

import sys

import joblib
import xarray as xr


def main(operation, model, store, output):
    peer, data = joblib.load(model), xr.open_zarr(store, consolidated=False, chunks=None)
    if operation == "fit":
        joblib.dump(peer.fit(data.x.values, data.y.values if "y" in data else None), output)
    else:
        xr.DataArray(peer.predict(data.x.values), name="y").to_zarr(output, mode="w", consolidated=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
