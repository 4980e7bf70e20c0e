"""Opening Zarr stores at any URL, lazily, at the cost of their metadata alone."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import xarray as xr

from pangeo_fi.data.storage.locations import Location, Options, absolute, options_for
from pangeo_fi.data.storage.redaction import describe
from pangeo_fi.errors import InputError, StoreError

if TYPE_CHECKING:  # zarr is slow to import, and a user of NetCDF files does not need it
    import zarr

    from pangeo_fi.data.storage.guarded import GuardedStore


class NoStoreError(StoreError):
    """There is no Zarr metadata at the location."""


def zarr_store(url: Location, storage_options: Options = None, read_only: bool = False) -> GuardedStore:
    """A store for `zarr` and `xarray` that retries, writes durably, and carries its options to the workers."""
    from pangeo_fi.data.storage.guarded import Address, GuardedStore

    return GuardedStore(Address(absolute(url), options_for(url, storage_options)), read_only)


def open_store(url: Location, storage_options: Options = None, **settings: Any) -> xr.Dataset:
    """The lazy Dataset in a Zarr 2 or 3 store. `settings`, such as ``chunks={}``, go to `xarray.open_dataset`."""
    sparse = bool((storage_options or {}).get("sparse"))
    return dataset_in(zarr_store(url, storage_options, read_only=True), sparse, **settings)


def dataset_in(store: GuardedStore, sparse: bool = False, **settings: Any) -> xr.Dataset:
    """The lazy Dataset at the root of `store`.

    An absent chunk is the fill value, as the Zarr specification says. It is an error only where no writer would have
    left it out: in an axis, and in a store that pangeo-fi wrote. With `sparse` it never is.
    """
    with _naming_faults(store):
        group = root_group(store)
        if not sparse:
            _expect_chunks(store, group)
        defaults: dict[str, Any] = {
            "zarr_format": group.metadata.zarr_format,
            "consolidated": group.metadata.consolidated_metadata is not None,
            "cache": False,
            "decode_timedelta": False,
        }
        ds = xr.open_dataset(store, engine="zarr", **defaults | settings)
        for dim in ds.sizes.keys() & ds.variables.keys():
            ds.variables[dim].load()  # here, where a damaged axis is blamed on its store
        return ds


def root_group(store: GuardedStore) -> zarr.Group:
    import zarr

    with _naming_faults(store):
        return zarr.open_group(store, mode="r")


def dims_of(array: zarr.Array) -> list[str]:
    """The names of an array's dimensions, which Zarr 3 keeps in the metadata and Zarr 2 in an attribute."""
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or []
    return list(names)


def has_checksums(array: zarr.Array) -> bool:
    from zarr.codecs import Crc32cCodec

    return any(isinstance(codec, Crc32cCodec) for codec in array.compressors)


def _expect_chunks(store: GuardedStore, group: zarr.Group) -> None:
    """Tell the store which of its arrays must have all their chunks."""
    arrays = dict(group.arrays())
    # Attributes follow data into the stores that users write from ours, so the checksums must be there too.
    is_ingested = "ingested" in group.attrs and any(map(has_checksums, arrays.values()))
    if is_ingested or {"pangeo_fi_version", "contents"} <= set(group.attrs):
        store.complete_arrays = frozenset(arrays)
        store.advice = (
            "Run the ingest or the study that made the store again. If it is a copy that another program wrote, set "
            "sparse=true in storage_options."
        )
        return
    axes = []
    for name, array in arrays.items():
        # A chunk with one value may be left out, as the 0 that a time axis starts from. No axis repeats a value.
        if dims_of(array) == [name] and array.chunks[0] > 1 and array.shape[0] % array.chunks[0] != 1:
            axes.append(name)
    store.complete_arrays = frozenset(axes)


@contextlib.contextmanager
def _naming_faults(store: GuardedStore) -> Iterator[None]:
    where = str(store)
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise NoStoreError(f"There is no Zarr store at {where}: it is missing, or was never finished.", where) from None
    except Exception as error:
        found = describe(error, store.address.url, store.address.options)
        message = f"Cannot open the store {where} ({found}). If it is truncated, copy it again."
        raise StoreError(message, where) from None
