"""Paths and URLs: the file system behind each, its options, and reading and writing one small file."""

import contextlib
import os
import re
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import fsspec

from pangeo_fi.data.storage.redaction import AWS_KEYS, has_login, redact
from pangeo_fi.data.storage.retries import failure, retrying
from pangeo_fi.errors import StoreError

Location = str | os.PathLike[str]
Options = Mapping[str, Any] | None

PUBLIC = ("gs://cmip6/", "s3://ncar-cesm-lens/", "s3://ncar-cesm2-lens/")
"""Buckets that are read anonymously unless told otherwise."""

AT_ONCE = 32
"""How many requests to storage are in flight at a time. Nearly all of their time is spent waiting."""

_SYNONYMS = {"gcs": "gs", "s3a": "s3", "https": "http", "local": "file"}
_S3_ONLY = {"key", "secret", "profile", "client_kwargs", "config_kwargs"}
_BUCKETS_ONLY = {"anon", "endpoint_url", "profile", "project", *AWS_KEYS}
_DRAFT_ENDING = re.compile(r"\.[0-9a-f]+\.partial$")


def protocol(url: Location) -> str:
    """One name for each kind of location: "file", "s3", "gs", "http" and so on."""
    name = fsspec.utils.get_protocol(os.fspath(url))
    return _SYNONYMS.get(name, name)


def absolute(url: Location, base: Location | None = None) -> str:
    """A location that means the same on every worker. A relative path starts from the folder `base`."""
    url = os.fspath(url)
    if protocol(url) != "file":
        return url.rstrip("/")
    url = os.path.expanduser(url.removeprefix("file://"))
    if base is not None and not os.path.isabs(url):
        return absolute(f"{os.fspath(base).rstrip('/')}/{url.removeprefix('./')}")
    return Path(os.path.abspath(url)).as_posix()


def options_for(url: Location, storage_options: Options = None) -> dict[str, Any]:
    """The fsspec options for one URL. Options may be given per protocol, as in ``{"s3": {...}, "gs": {...}}``.

    One set of options may serve a catalog and its stores, so those that are plainly for another service are left out.
    """
    options = dict(storage_options or {})
    options.pop("sparse", None)  # this one is ours: see `stores.open_store`
    if "::" in os.fspath(url):  # fsspec's chained URLs have their own rules
        return options
    by_protocol = {}
    for name in options.keys() & {"s3", "gs", "http", *_SYNONYMS}:
        by_protocol[_SYNONYMS.get(name, name)] = options.pop(name)

    kind = protocol(url)
    if kind == "file" or (kind == "gs" and options.keys() & _S3_ONLY):
        options = {}
    if kind == "http" and options.keys() & _BUCKETS_ONLY:
        options = {}
    options |= by_protocol.get(kind, {})

    is_public = os.fspath(url).startswith(PUBLIC)
    if kind == "gs" and (options.pop("anon", False) or is_public):
        options.setdefault("token", "anon")
    return _with_aws_defaults(options, is_public) if kind == "s3" else options


def _with_aws_defaults(options: dict[str, Any], is_public: bool) -> dict[str, Any]:
    """Make the AWS settings of this process explicit, because gateway workers do not inherit its environment.

    Credentials come whole from one place: any that are given are sent with none from the environment.
    """
    client = options.get("client_kwargs") or {}
    given = [options.get(name) for name in ("anon", "username", "profile", *AWS_KEYS)]
    if not any(given) and "aws_access_key_id" not in client:
        if is_public and "anon" not in options:
            options["anon"] = True
        else:
            options |= {name: os.environ[variable] for name, variable in AWS_KEYS.items() if os.environ.get(variable)}
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if endpoint and "endpoint_url" not in client:
        options.setdefault("endpoint_url", endpoint)
    return options


def filesystem(
    url: Location, storage_options: Options = None, **settings: Any
) -> tuple[fsspec.AbstractFileSystem, str]:
    """The fsspec file system of `url`, and the path within it. Listings are never cached."""
    url = absolute(url)
    if protocol(url) in ("s3", "gs") and has_login(url):
        where = redact(url)
        raise StoreError(f"The URL of {where} holds credentials. Give them in storage_options instead.", where)
    options = {"use_listings_cache": False, **options_for(url, storage_options), **settings}
    if protocol(url) == "s3" and "::" not in url:
        options.setdefault("max_concurrency", 1)  # else s3fs asks for each object's size before it reads the object
    try:
        if protocol(url) == "gs":
            from gcsfs.core import GCSFileSystem  # gcsfs's default class first asks for the bucket's type, over gRPC

            return GCSFileSystem(**options), url.partition("://")[2]
        return fsspec.url_to_fs(url, **options)
    except Exception as error:
        raise failure(error, url, storage_options) from None


def at_once[T, R](request: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """``[request(item) for item in items]``, with many requests to storage in flight."""
    items = list(items)
    if len(items) < 2:
        return [request(item) for item in items]
    with ThreadPoolExecutor(AT_ONCE) as threads:
        return list(threads.map(request, items, buffersize=4 * AT_ONCE))


def read_bytes(url: Location, storage_options: Options = None) -> bytes | None:
    """The contents of a small file, or None where there is no such file."""
    fs, path = filesystem(url, storage_options)

    def read() -> bytes | None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return fs.cat_file(path)
        return None

    return retrying(read, absolute(url), storage_options)


def write_bytes(url: Location, contents: bytes, storage_options: Options = None) -> None:
    """Write a file so that a reader sees the old one or the new one, whole, and a power cut does not undo it."""
    fs, path = filesystem(url, storage_options)

    def write() -> None:
        if protocol(url) == "file":
            _write_to_disk(Path(path), contents)
        elif protocol(url) == "gs" and contents.endswith(b"\r"):
            # gcsfs ends a small upload with a bare line feed, so a server that parses MIME strictly drops a carriage
            # return before it. An upload in parts has no such framing.
            fs.pipe_file(path, contents, chunksize=len(contents))
        else:
            fs.pipe_file(path, contents)

    retrying(write, absolute(url), storage_options)


def finished_name(name: str) -> str:
    """The name of the file that `name` is a draft of, or else `name`. A writer that is killed leaves its draft."""
    return _DRAFT_ENDING.sub("", name)


def _write_to_disk(path: Path, contents: bytes) -> None:
    new_folders = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with draft.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    for entry in (path, *new_folders):
        _flush_folder(entry.parent)


def _flush_folder(folder: Path) -> None:
    """Make the names in a folder durable, where that can be done: Windows and some network file systems refuse."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
