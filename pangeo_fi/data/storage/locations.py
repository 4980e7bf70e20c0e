"""Paths and URLs: the file system behind them, retries, and keeping credentials out of everything we say."""

import contextlib
import hashlib
import itertools
import os
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import fsspec

from pangeo_fi.errors import InputError, StoreError

Location = str | os.PathLike[str]
Options = Mapping[str, Any] | None

PUBLIC = ("gs://cmip6/",)
"""Buckets that are read anonymously unless told otherwise."""

AT_ONCE = 32
"""How many stores are opened at a time. Nearly all of that time is spent waiting."""

PAUSES = (0.05, 0.2, 0.5, 1.0, 2.0)
"""The seconds before each new try of a request whose fault may pass."""

_SYNONYMS = {"gcs": "gs", "s3a": "s3", "https": "http", "local": "file"}
_AWS_KEYS = {"key": "AWS_ACCESS_KEY_ID", "secret": "AWS_SECRET_ACCESS_KEY", "token": "AWS_SESSION_TOKEN"}
_S3_ONLY = {"key", "secret", "profile", "client_kwargs", "config_kwargs"}
_SECRET_NAME = re.compile("key|secret|token|pass|auth|credential|signature|cookie|connection_string", re.IGNORECASE)
_NOT_SECRET = {"anon", "google_default", "cloud", "cache", "browser"}  # gcsfs's ways to find a token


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

    AWS keys in this process's environment are made explicit, because gateway workers do not inherit them.
    """
    kind, options = protocol(url), dict(storage_options or {})
    options.pop("sparse", None)  # ours: see `zarr_store`
    if "::" in os.fspath(url):  # fsspec's chained URLs have their own rules
        return options
    by_protocol = {
        _SYNONYMS.get(name, name): options.pop(name) for name in {"s3", "gs", "http", *_SYNONYMS} & {*options}
    }
    if kind == "file" or (kind == "gs" and _S3_ONLY & {*options}):
        options = {}
    if kind == "http" and {"anon", "endpoint_url", "profile", "project", *_AWS_KEYS} & {*options}:
        options = {}  # these are for the buckets that a catalog on a web server points to
    options |= by_protocol.get(kind, {})
    if kind == "gs" and (options.pop("anon", False) or os.fspath(url).startswith(PUBLIC)):
        options.setdefault("token", "anon")
    if kind == "s3":
        client = options.get("client_kwargs") or {}
        if not any(map(options.get, ["anon", "key", "username", "profile"])) and "aws_access_key_id" not in client:
            options |= {name: os.environ[variable] for name, variable in _AWS_KEYS.items() if os.environ.get(variable)}
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        if endpoint and "endpoint_url" not in client:
            options.setdefault("endpoint_url", endpoint)
    return options


def filesystem(
    url: Location, storage_options: Options = None, **settings: Any
) -> tuple[fsspec.AbstractFileSystem, str]:
    """The fsspec file system of `url`, and the path within it. Listings are never cached."""
    options = {"use_listings_cache": False, **options_for(url, storage_options), **settings}
    try:
        if protocol(url) == "gs":
            from pangeo_fi.data.storage.gcs import Gcs

            return Gcs(**options), absolute(url).partition("://")[2]
        return fsspec.url_to_fs(absolute(url), **options)
    except Exception as error:
        raise failure(error, url, storage_options) from None


def redact(text: object, storage_options: Options = None) -> str:
    """`text` without the passwords and queries of its URLs, and without any secret among `storage_options`."""
    text = re.sub(r"(?<=://)[^/\s]*@", "", os.fspath(text) if isinstance(text, os.PathLike) else str(text))
    text = re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*=[^\s'\"]*", r"\1", text)
    secrets = [*_secrets(storage_options or {}), *filter(None, map(os.environ.get, _AWS_KEYS.values()))]
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= 8 and secret not in _NOT_SECRET:  # shorter ones are stand-ins that would match plain words
            text = text.replace(secret, "***")
    return text


def _secrets(value: Any, secret: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _secrets(inner, secret or bool(_SECRET_NAME.search(str(name))))
    elif secret and isinstance(value, str):
        yield value


def _status(error: BaseException) -> int | None:
    """The HTTP status that an error of any of the storage clients stands for."""
    name = type(error).__name__
    if isinstance(error, FileNotFoundError):
        return 404
    if isinstance(error, PermissionError) or re.search("PermissionDenied|Unauthenticated|Credentials", name):
        return 403
    if str(error).startswith("Forbidden"):
        return 403
    status = getattr(error, "status", None) or getattr(error, "code", None)
    return status if isinstance(status, int) else None


def pause_after(error: Exception, attempt: int, url: Location) -> float | None:
    """How long to wait before trying again, or None where the fault will not pass or the tries are spent."""
    status = _status(error) or 500
    lasting = isinstance(error, ValueError | TypeError | ImportError | NotImplementedError | LookupError)
    if protocol(url) == "file" or lasting or (status < 500 and status not in (408, 429)) or attempt >= len(PAUSES):
        return None
    return PAUSES[attempt] * random.uniform(0.5, 1.5)


def failure(error: Exception, url: Location, storage_options: Options = None) -> InputError:
    """The error to show for a fault at `url`. Raise it ``from None``: the client's own may hold credentials."""
    if isinstance(error, InputError):
        return error
    where = redact(absolute(url), storage_options)
    detail = redact(error, options_for(url, storage_options)).strip().partition("\n")[0][:300]
    if _status(error) == 404:
        return StoreError(f"{where} does not exist. Check the path, or the catalog row that names it.", where)
    if _status(error) in (401, 403):
        advice = (
            "" if protocol(url) == "file" else " Give credentials in storage_options, or anon=true if it is public."
        )
        return StoreError(f"Access to {where} is forbidden ({detail}).{advice}", where)
    return StoreError(f"Cannot use {where}: {type(error).__name__}: {detail}", where)


def retrying[T](action: Callable[[], T], url: Location, storage_options: Options = None) -> T:
    """``action()``, tried again while its fault may pass. What remains is a `StoreError` that names `url`."""
    for attempt in itertools.count():
        try:
            return action()
        except Exception as error:
            if (pause := pause_after(error, attempt, url)) is None:
                raise failure(error, url, storage_options) from None
            time.sleep(pause)
    raise AssertionError


def read_bytes(url: Location, storage_options: Options = None) -> bytes | None:
    """The contents of a small file, or None where there is no such file."""
    fs, path = filesystem(url, storage_options)

    def read() -> bytes | None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return fs.cat_file(path)
        return None

    return retrying(read, url, storage_options)


def write_bytes(url: Location, contents: bytes, storage_options: Options = None) -> None:
    """Write a small file so that a reader sees the old one or the new one, whole."""
    fs, path = filesystem(url, storage_options)

    def write() -> None:
        if protocol(url) != "file":
            return fs.pipe_file(path, contents)
        draft = Path(f"{path}.{os.getpid()}.partial")
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(contents)
        return os.replace(draft, path)

    retrying(write, url, storage_options)


def fingerprint(url: Location, storage_options: Options = None) -> str:
    """A short text that changes when a file or any object of a store does. It costs one listing."""
    fs, path = filesystem(url, storage_options)

    def describe() -> list[object]:
        if protocol(url) == "http":  # a web server has no listing, so a store's metadata must stand for it
            metadata = [read_bytes(f"{path}/{name}", storage_options) for name in ("zarr.json", ".zmetadata")]
            if any(metadata):
                return [*metadata]
            entries = {path: fs.info(path)}
        else:
            entries = fs.find(path, detail=True) or {path: fs.info(path)}
        marks = ("size", "ETag", "etag", "md5Hash", "mtime", "Last-Modified", "created")
        return [(name.removeprefix(path), *_first_two(entries[name], marks)) for name in sorted(entries)]

    return hashlib.sha256(repr(retrying(describe, url, storage_options)).encode()).hexdigest()[:16]


def _first_two(info: Mapping[str, Any], names: tuple[str, ...]) -> list[str]:
    return [str(info[name]) for name in names if info.get(name) is not None][:2]
