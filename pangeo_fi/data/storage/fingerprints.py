"""Short texts that change whenever an input does, so that no stale result is served.

A file has one as soon as it is opened. A store may have millions of chunks, so it gets its own only when a study
needs it, and only from the chunks that the study reads. Where a change cannot be ruled out, no two are alike.
"""

import hashlib
import itertools
import json
import math
import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pangeo_fi.data.storage.locations import Location, Options, absolute, at_once, filesystem, protocol
from pangeo_fi.data.storage.retries import failure, is_absent, retrying
from pangeo_fi.data.storage.stores import dims_of, root_group, zarr_store

if TYPE_CHECKING:
    import zarr

UNCHECKED = {"zarr": "unchecked-zarr", "reference": "unchecked-references"}
"""What stands for the fingerprint of a store of each format, until `store_fingerprint` takes its place."""

Rows = Mapping[str, Sequence[int]]
"""For some dimensions, the first position that is read and the one after the last."""

_PAGE = 1000  # the objects in one page of a bucket's listing
_LISTED_FOR_ONE = 50  # how many objects can be listed in the time that it takes to ask about one


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def never_the_same() -> str:
    return f"unknown-{uuid.uuid4().hex[:8]}"


def file_fingerprint(url: Location, storage_options: Options = None) -> str:
    """The fingerprint of one file. It costs one request."""
    url = absolute(url)
    version = _version(url, storage_options)
    if version is None:
        raise failure(FileNotFoundError(), url, storage_options)
    return digest(version) if version else never_the_same()


def store_fingerprint(url: str, storage_options: Options, format: str, arrays: Sequence[str] | None, rows: Rows) -> str:
    """The fingerprint of the chunks that hold `rows` of `arrays` (by default all), and of the axes of those."""
    from pangeo_fi.data.storage import extras

    if is_zarr := format == "zarr":
        store = zarr_store(url, storage_options, read_only=True)
    else:
        store = extras.reference_store(url, storage_options)
    stored = dict(root_group(store).arrays())
    if not arrays or arrays[0] not in stored:
        arrays = list(stored)
    names = {name for name in arrays if name in stored}
    names |= {dim for name in names for dim in dims_of(stored[name]) if dim in stored}

    contents = []
    for name in sorted(names):
        keys = _chunk_keys(stored[name], rows)
        if is_zarr:
            versions = _chunk_versions(url, storage_options, stored[name], keys)
        else:
            references = extras.references_in(store)
            chunks = retrying(lambda: [references.get(key) for key in keys], url, storage_options)  # noqa: B023
            versions = _referenced_versions(chunks, storage_options)
        if "" in versions:
            return never_the_same()
        metadata = stored[name].metadata.to_dict() | {"shape": None}  # a store may grow beyond the rows
        contents.append(digest([name, json.dumps(metadata, sort_keys=True, default=str), versions]))
    return digest([contents, sorted((dim, list(span)) for dim, span in rows.items())])


def _chunk_counts(array: zarr.Array) -> list[int]:
    """How many objects the array has along each dimension. One may be a shard of many chunks."""
    return [math.ceil(size / step) for size, step in zip(array.shape, array.shards or array.chunks, strict=True)]


def _chunk_keys(array: zarr.Array, rows: Rows) -> list[str]:
    steps = array.shards or array.chunks
    positions = [range(count) for count in _chunk_counts(array)]
    for axis, dim in enumerate(dims_of(array)):
        if dim in rows:
            first, stop = rows[dim]
            positions[axis] = range(first // steps[axis], math.ceil(stop / steps[axis]))
    return [f"{array.path}/{array.metadata.encode_chunk_key(index)}" for index in itertools.product(*positions)]


def _chunk_versions(url: str, storage_options: Options, array: zarr.Array, keys: list[str]) -> list[str | None]:
    """The `_version` of each chunk. A bucket lists the array, unless the chunks are a small part of a long one."""
    is_worth_listing = math.prod(_chunk_counts(array)) <= max(_PAGE, _LISTED_FOR_ONE * len(keys))
    if protocol(url) in ("s3", "gs") and len(keys) > 1 and is_worth_listing:
        fs, root = filesystem(url, storage_options)
        listed = retrying(lambda: fs.find(f"{root}/{array.path}", detail=True), url, storage_options)
        return [_version_in(listed[f"{root}/{key}"], url) if f"{root}/{key}" in listed else None for key in keys]
    return _versions([f"{url}/{key}" for key in keys], storage_options)


def _referenced_versions(chunks: list[Any], storage_options: Options) -> list[str | None]:
    """Kerchunk's references themselves, and the `_version` of each file that they point to."""
    files = sorted({chunk[0] for chunk in chunks if isinstance(chunk, list)})
    return [digest(chunks), *_versions(files, storage_options)]


def _versions(urls: Iterable[str], storage_options: Options) -> list[str | None]:
    urls = list(urls)
    if all(protocol(url) == "file" for url in urls[:1]):
        return [_version(url, storage_options) for url in urls]
    first = _version(urls[0], storage_options)
    if first == "":  # this server will not tell of the others either
        return [first]
    return [first, *at_once(lambda url: _version(url, storage_options), urls[1:])]


def _version(url: str, storage_options: Options) -> str | None:
    """What tells this version of a file from any other: None if there is no file, and "" if nothing does."""

    def ask() -> str | None:
        try:
            if protocol(url) != "file":
                fs, path = filesystem(url, storage_options)
                return _version_in(fs.info(path), url)
            # This follows links. A copy can keep a file's size and time, but not the time at which its inode changed.
            status = os.stat(url.removeprefix("file://"))
            return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        except OSError as error:
            if is_absent(error):
                return None
            raise

    return retrying(ask, url, storage_options)


def _version_in(info: Mapping[str, Any], url: str) -> str:
    """A web server's Last-Modified counts whole seconds, and a weak ETag may stay the same: neither is enough."""
    tag = str(info.get("ETag") or info.get("md5Hash") or info.get("etag") or "")
    if not tag and protocol(url) != "http":
        tag = str(info.get("mtime") or "")
    return f"{info.get('size')} {tag}" if tag and not tag.startswith("W/") else ""
