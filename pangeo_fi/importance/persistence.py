"""Whether a forecaster is worth asking: on data that it was not fitted on, it should beat "the same as last time"."""

import xarray as xr


def with_verdict(result: xr.Dataset, rmse: xr.DataArray, persistence: xr.DataArray) -> xr.Dataset:
    """Add `beats_persistence` from two held-out errors and, where it is false, the attribute `caution`.

    An absent run, whose errors are NaN, is false and causes no caution.
    """
    beats = rmse < persistence
    beats.attrs = {"long_name": "whether the forecaster beats persistence on held-out data", "units": "1"}
    result = result.assign(beats_persistence=beats)
    losses, cases = int((rmse >= persistence).sum()), int(rmse.count())
    if not losses:
        return result
    caution = "On held-out data the forecaster does not beat persistence"
    if cases > 1:
        over = " and ".join(str(dim) for dim, size in beats.sizes.items() if size > 1)
        caution += f" in {losses} of {cases} cases, by {over}"
    return result.assign_attrs(caution=f"{caution}.")
