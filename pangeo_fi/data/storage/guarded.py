"""The Zarr store behind every read and write: the fastest client for its URL, retries, and a check for lost chunks."""

import asyncio
import atexit
import builtins
import functools
import itertools
import math
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np
import zarr.api.asynchronous
import zarr.core.sync
from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import FsspecStore, LocalStore, ObjectStore

from pangeo_fi.data.storage import locations
from pangeo_fi.data.storage.locations import Location, Options
from pangeo_fi.errors import StoreError

_CHUNK_KEY = re.compile(r"(?P<array>.+?)/(c|(c[./])?(?P<index>\d+([./]\d+)*))")
_OBSTORE_S3 = {
    "key": "access_key_id",
    "secret": "secret_access_key",
    "token": "session_token",
    "anon": "skip_signature",
    "endpoint_url": "endpoint",
    "region_name": "region",
}


class GuardedStore(Store):
    """See `zarr_store`. It pickles as its URL and options, and connects again on each worker."""

    supports_writes = supports_deletes = supports_listing = True

    def __init__(self, url: Location, storage_options: Options, read_only: bool, strict: bool) -> None:
        super().__init__(read_only=read_only)
        self._url = locations.absolute(url)
        self._options = locations.options_for(url, storage_options)
        self._strict, self._sparse = strict, bool((storage_options or {}).get("sparse"))
        self._store, self._prefix = _connect(self._url, self._options, read_only)
        self._arrays: dict[str, Any] = {}
        self._listed: dict[str, frozenset[str]] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GuardedStore) and self.__reduce__() == other.__reduce__()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._url, {**self._options, "sparse": self._sparse}, self.read_only, self._strict)

    def __repr__(self) -> str:
        return locations.redact(self._url, self._options)

    __str__ = __repr__

    def with_read_only(self, read_only: bool = False) -> Self:
        return type(self)(self._url, {**self._options, "sparse": self._sparse}, read_only, self._strict)

    async def _retrying[T](self, request: Callable[..., Awaitable[T]], *args: Any) -> T:
        for attempt in itertools.count():
            try:
                return await request(*args)
            except Exception as error:
                if (pause := locations.pause_after(error, attempt, self._url)) is None:
                    raise locations.failure(error, self._url, self._options) from None
                await asyncio.sleep(pause)
        raise AssertionError

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        value = await self._retrying(self._store.get, self._prefix + key, prototype, byte_range)
        if not (self._strict and (chunk := _CHUNK_KEY.fullmatch(key))):
            return value
        path, index = chunk["array"], tuple(map(int, re.findall(r"\d+", chunk["index"] or "")))
        if value is None and not (self._sparse or await self._left_out_on_purpose(path, index)):
            raise StoreError(
                f"The chunk {key} of {path!r} is missing from {self}. If the store is incomplete, copy it again. If "
                "its writer left out chunks that hold nothing but the fill value, set sparse=true in storage_options.",
                str(self),
            )
        if value is not None and byte_range is None and await self._truncated(path, value):
            raise StoreError(f"The chunk {key} of {path!r} in {self} is truncated. Copy the store again.", str(self))
        return value

    async def _array(self, path: str) -> Any:
        if path not in self._arrays:
            self._arrays[path] = await zarr.api.asynchronous.open_array(store=self, path=path, mode="r")
        return self._arrays[path]

    async def _truncated(self, path: str, chunk: Buffer) -> bool:
        """What decoding misses: zarr takes an empty shard for fill values, and Blosc reads on past a chunk's end."""
        if not len(chunk):
            return True
        header = chunk.as_numpy_array()[:16].tobytes()
        if header[:1] != b"\x02" or int.from_bytes(header[12:], "little") <= len(chunk):
            return False
        array = await self._array(path)
        return array.shards is None and "blosc" in repr(array.compressors[-1:]).lower()

    async def _left_out_on_purpose(self, path: str, index: tuple[int, ...]) -> bool:
        """Writers skip chunks that hold only the fill value. Believe that only where no loss looks the same."""
        array = await self._array(path)
        dims = [*(getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or [])]
        chunks = array.shards or array.chunks
        if math.prod(map(min, chunks, array.shape, strict=False)) == 1 and not any(index):
            return True  # a scalar, or the 0 that a time axis starts from
        if "time" not in dims:
            return array.ndim == 1 and dims != [path.rpartition("/")[2]]  # a label or a coefficient, and no axis
        axis = dims.index("time")
        steps = math.ceil(array.shape[axis] / chunks[axis])
        if steps == 1 or math.prod(array.shape) // array.shape[axis] <= math.prod(chunks) // chunks[axis]:
            return False
        fill = array.metadata.fill_value
        if fill is None or array.dtype.kind not in "fiu":
            return False
        if not (np.isnan(fill) or abs(fill) >= 1e15 or array.metadata.zarr_format == 2):
            return False  # it would be read as a number
        # Land, or a level below ground, is absent at every time.
        keys = (array.metadata.encode_chunk_key((*index[:axis], step, *index[axis + 1 :])) for step in range(steps))
        stored = await self._keys(path)
        return bool(stored) and not any(f"{path}/{key}" in stored for key in keys)

    async def _keys(self, path: str) -> frozenset[str]:
        """The chunks that an array has, listed once."""
        if path not in self._listed:
            keys = [key async for key in self.list_prefix(f"{path}/")]
            self._listed[path] = frozenset(filter(_CHUNK_KEY.fullmatch, keys))
        return self._listed[path]

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> builtins.list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await self._retrying(self._store.exists, self._prefix + key)

    async def set(self, key: str, value: Buffer) -> None:
        await self._retrying(self._store.set, self._prefix + key, value)

    async def delete(self, key: str) -> None:
        await self._retrying(self._store.delete, self._prefix + key)

    async def delete_dir(self, prefix: str) -> None:
        await self._retrying(self._store.delete_dir, self._prefix + prefix)

    async def _listing(self, method: Callable[[str], AsyncIterator[str]], prefix: str) -> Sequence[str]:
        async def whole() -> Sequence[str]:
            return [key async for key in method(self._prefix + prefix)]

        return await self._retrying(whole)

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in await self._listing(self._store.list_prefix, prefix):
            yield key.removeprefix(self._prefix)

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await self._listing(self._store.list_dir, prefix):
            yield name

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")


def _connect(url: str, options: dict[str, Any], read_only: bool) -> tuple[Store, str]:
    """A store and the prefix of `url` in it. obstore is faster than s3fs, so it serves where the options suffice."""
    kind = locations.protocol(url)
    if kind == "file":
        return LocalStore(url, read_only=read_only), ""
    flat = {**options, **(options.get("client_kwargs") or {})}
    config = {_OBSTORE_S3.get(name): value for name, value in flat.items() if value and name != "client_kwargs"}
    signed, placed = {"access_key_id", "skip_signature"} & {*config}, {"endpoint", "region"} & {*config}
    if kind == "s3" and signed and placed and None not in config:
        bucket, _, prefix = f"{url}/".partition("://")[2].partition("/")
        return ObjectStore(_bucket(bucket, **config), read_only=read_only), prefix  # type: ignore[arg-type]
    fs, path = locations.filesystem(url, options, **({"asynchronous": True} if kind in ("s3", "gs", "http") else {}))
    if not fs.async_impl:
        return FsspecStore.from_mapper(fs.get_mapper(path), read_only=read_only), ""
    return FsspecStore(fs, read_only=read_only, path=path), ""


@functools.lru_cache(maxsize=16)
def _bucket(name: str, **config: Any) -> Any:
    """One pool of connections for all the stores of a bucket. Retries are ours."""
    from obstore.store import S3Store

    plain = str(config.get("endpoint")).startswith("http://")
    client: Any = {"allow_http": plain, "timeout": "10m", "read_timeout": "1m"}
    return S3Store(name, client_options=client, retry_config={"max_retries": 0}, **config)


@atexit.register
def _cancel_requests() -> None:
    """When a chunk fails, zarr leaves the requests for its neighbours running, each to print a traceback at exit."""

    async def cancel() -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    if zarr.core.sync.loop[0] is not None:
        zarr.core.sync.sync(cancel(), timeout=5)
