"""Opening Zarr stores at any URL, lazily, so that a lost or damaged chunk is an error that names the store."""

from typing import Any

import xarray as xr

from pangeo_fi.data.storage.locations import Location, Options, absolute, filesystem, fingerprint, redact
from pangeo_fi.errors import InputError, StoreError

__all__ = ["filesystem", "fingerprint", "open_store", "redact", "zarr_store"]


def zarr_store(url: Location, storage_options: Options = None, read_only: bool = False, strict: bool = False) -> Any:
    """A store for `zarr` and `xarray` that retries, carries its options to the workers and never shows them.

    With `strict`, for reading, a chunk that is not there is an error and not the array's fill value.
    """
    from pangeo_fi.data.storage.guarded import GuardedStore

    return GuardedStore(url, storage_options, read_only=read_only, strict=strict)


def open_store(url: Location, storage_options: Options = None, **settings: Any) -> xr.Dataset:
    """The lazy Dataset in a Zarr 2 or 3 store. `settings`, such as ``chunks={}``, go to `xarray.open_dataset`."""
    import zarr

    where = redact(absolute(url), storage_options)
    try:
        group = zarr.open_group(zarr_store(url, storage_options, read_only=True, strict=True), mode="r")
        source = xr.backends.ZarrStore(group, use_zarr_fill_value_as_mask=group.metadata.zarr_format == 2)
        return xr.open_dataset(source, engine="store", **{"cache": False, "decode_timedelta": False, **settings})
    except InputError:
        raise
    except FileNotFoundError:
        raise StoreError(f"There is no Zarr store at {where}: it is missing, or was never finished.", where) from None
    except Exception as error:
        found = f"{type(error).__name__}: {redact(error, storage_options)[:300]}"
        raise StoreError(
            f"Cannot open the store {where} ({found}). If it is truncated, copy it again.", where
        ) from None
