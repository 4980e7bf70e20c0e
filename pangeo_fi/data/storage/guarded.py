"""The Zarr store behind every read and write. It retries, notices damage, and never shows its credentials."""

import asyncio
import atexit
import builtins
import contextlib
import copy
import dataclasses
import functools
import re
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any, Self

import google_crc32c
import zarr.api.asynchronous
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store
from zarr.storage import FsspecStore, LocalStore

from pangeo_fi.data.storage import locations
from pangeo_fi.data.storage.redaction import redact
from pangeo_fi.data.storage.retries import Backoff, failure
from pangeo_fi.errors import StoreError

_METADATA = ("zarr.json", ".zmetadata", ".zgroup", ".zarray", ".zattrs")
_CHUNK_KEY = re.compile(r"(?P<array>.+?)/(c|(c[./])?\d+([./]\d+)*)")


@dataclasses.dataclass(frozen=True)
class Address:
    """All that a worker needs to connect to a store. Each opening has its own, so connections can be cached by it."""

    url: str = dataclasses.field(repr=False)
    options: dict[str, Any] = dataclasses.field(repr=False, compare=False)
    snapshot: str = ""
    """The version to read, in a store that has versions."""
    opening: str = dataclasses.field(default_factory=lambda: uuid.uuid4().hex)


def connect_zarr(address: Address) -> Store:
    """zarr's own store for a plain Zarr hierarchy."""
    kind = locations.protocol(address.url)
    if kind == "file":
        return LocalStore(address.url)
    if kind in ("s3", "gs", "http"):
        fs, path = locations.filesystem(address.url, address.options, asynchronous=True)
        return FsspecStore(fs, path=path)
    fs, path = locations.filesystem(address.url, address.options)
    return FsspecStore.from_mapper(fs.get_mapper(path))


def has_right_checksum(chunk: bytes) -> bool:
    """Whether a chunk ends in the CRC-32C of all before it, as Zarr's `crc32c` codec writes it."""
    return len(chunk) > 4 and google_crc32c.value(chunk[:-4]) == int.from_bytes(chunk[-4:], "little")


class GuardedStore(Store):
    """The store at `address`. It pickles without its connection, and `connect` makes a new one on each worker."""

    supports_writes = supports_deletes = supports_listing = True

    def __init__(self, address: Address, read_only: bool, connect: Callable[[Address], Store] = connect_zarr) -> None:
        super().__init__(read_only=read_only)
        self.address = address
        self.complete_arrays: frozenset[str] = frozenset()
        """The arrays in which an absent chunk is a lost one, and does not stand for the fill value."""
        self.checked_arrays: frozenset[str] = frozenset()
        """The arrays whose checksums are compared here, for an error that names the store."""
        self.advice = "Copy the store again."
        """What to do about a chunk that is lost or damaged."""
        self._connect = connect
        self._metadata: dict[str, Buffer | None] = {}

    @functools.cached_property
    def connection(self) -> Store:
        return self._connect(self.address)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = self.__dict__ | {"_metadata": {}}
        state.pop("connection", None)
        return state

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GuardedStore) and (self.address, self.read_only) == (other.address, other.read_only)

    def __repr__(self) -> str:
        return redact(self.address.url, self.address.options)

    __str__ = __repr__

    def with_read_only(self, read_only: bool = False) -> Self:
        other = copy.copy(self)
        Store.__init__(other, read_only=read_only)
        return other

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        if self.read_only and key.endswith(_METADATA) and byte_range is None:
            if key not in self._metadata:  # so zarr and xarray see the same version, for one request
                self._metadata[key] = await self._retrying(lambda: self.connection.get(key, prototype))
            return self._metadata[key]

        value = await self._retrying(lambda: self.connection.get(key, prototype, byte_range))
        if chunk := _CHUNK_KEY.fullmatch(key):
            array = chunk["array"]
            if value is None and array in self.complete_arrays:
                raise StoreError(f"The chunk {key} of {array!r} is missing from {self}. {self.advice}", str(self))
            if value is not None and byte_range is None and await self._is_damaged(array, value):
                raise StoreError(f"The chunk {key} of {array!r} in {self} is damaged. {self.advice}", str(self))
        return value

    async def _is_damaged(self, path: str, chunk: Buffer) -> bool:
        """What decoding misses: zarr takes an empty shard for fill values, and Blosc reads on past a chunk's end."""
        if not len(chunk):
            return True
        if path in self.checked_arrays:
            return not has_right_checksum(chunk.to_bytes())
        header = chunk.as_numpy_array()[:16].tobytes()
        blosc_version, blosc_length = header[0], int.from_bytes(header[12:], "little")
        if blosc_version != 2 or blosc_length <= len(chunk):
            return False
        array = await zarr.api.asynchronous.open_array(store=self, path=path, mode="r")
        return array.shards is None and "blosc" in repr(array.compressors[-1:]).lower()

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> builtins.list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await self._retrying(lambda: self.connection.exists(key))

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()
        url = f"{self.address.url}/{key}"
        await asyncio.to_thread(locations.write_bytes, url, value.to_bytes(), self.address.options)

    async def delete(self, key: str) -> None:
        self._check_writable()
        await self._retrying(lambda: self.connection.delete(key))

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in await self._retrying(lambda: _collect(self.connection.list_prefix(prefix))):
            yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await self._retrying(lambda: _collect(self.connection.list_dir(prefix))):
            yield name

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def _retrying[T](self, request: Callable[[], Awaitable[T]]) -> T:
        _cancel_at_exit(asyncio.get_running_loop())
        backoff = Backoff()
        while True:
            try:
                return await request()
            except Exception as error:
                pause = backoff.pause_after(error)
                if pause is None:
                    raise failure(error, self.address.url, self.address.options) from None
            await asyncio.sleep(pause)


async def _collect(keys: AsyncIterator[str]) -> Sequence[str]:
    return [key async for key in keys]


@functools.cache
def _cancel_at_exit(loop: asyncio.AbstractEventLoop) -> None:
    """When a chunk fails, zarr leaves the requests for its neighbours running, each to print a traceback at exit."""

    async def cancel_the_others() -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    @atexit.register
    def cancel() -> None:
        if loop.is_running():
            with contextlib.suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(cancel_the_others(), loop).result(timeout=5)
