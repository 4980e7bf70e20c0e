"""Kerchunk references and Icechunk repositories as Zarr stores, through their own libraries, which are optional."""

import functools
import importlib
import json
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import fsspec
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.reference import LazyReferenceMapper, ReferenceFileSystem
from zarr.abc.store import Store

from pangeo_fi.data.storage.fingerprints import never_the_same
from pangeo_fi.data.storage.guarded import Address, GuardedStore
from pangeo_fi.data.storage.locations import Options, filesystem, options_for, protocol, read_bytes
from pangeo_fi.data.storage.redaction import redact
from pangeo_fi.data.storage.retries import retrying
from pangeo_fi.errors import InputError, StoreError


def reference_store(url: str, storage_options: Options) -> GuardedStore:
    """Kerchunk references, in a JSON file or a Parquet folder. The options also serve the files that they point to."""
    # The files may be in a bucket when the references are not, and the keys for that must reach the workers too.
    by_protocol = {kind: options_for(f"{kind}://", storage_options) for kind in ("s3", "gs", "http")}
    return GuardedStore(Address(url, by_protocol), read_only=True, connect=_connect_references)


def references_in(store: GuardedStore) -> Mapping[str, Any]:
    """For each key of a `reference_store`, its bytes, or the URL, offset and length at which they are."""
    return _reference_filesystem(store.address).references


def _connect_references(address: Address) -> Store:
    return _library("kerchunk.utils", address.url).fs_as_store(_reference_filesystem(address), read_only=True)


@functools.lru_cache(maxsize=16)
def _reference_filesystem(address: Address) -> ReferenceFileSystem:
    url, options = address.url, address.options
    kerchunk = _library("kerchunk.utils", url)
    fs, path = filesystem(url, options)
    references: Any
    if not url.partition("?")[0].endswith(".json") and read_bytes(f"{url}/.zmetadata", options):
        references = _ParquetReferences(path, fs=fs, engine="pyarrow")
    else:
        references = retrying(lambda: json.loads(fs.cat_file(path)), url, options)
    # With a protocol given, fsspec does not search the references for theirs, which may be millions.
    referenced = kerchunk.refs_as_fs(references, remote_protocol="file", skip_instance_cache=True)
    referenced.fss = _Clients(address)
    return referenced


class _ParquetReferences(LazyReferenceMapper):
    """fsspec takes a Parquet file that it cannot read for chunks that are absent, and so for missing values."""

    def __getitem__(self, key: str) -> Any:
        try:
            reference = super().__getitem__(key)
        except KeyError as error:
            if isinstance(error.__cause__, ValueError):
                raise OSError(f"The references to {key} are damaged.") from error.__cause__
            raise
        if isinstance(reference, list) and not isinstance(reference[0], str):  # pandas reads no path as NaN
            raise KeyError(key)
        return reference


class _Clients(dict[str | None, Any]):
    """The file system for each protocol that references use, made when it is first needed."""

    def __init__(self, address: Address) -> None:
        self.address = address

    def __missing__(self, scheme: str | None) -> Any:
        somewhere = f"{scheme or 'file'}://"
        if protocol(somewhere) != "file":
            self[scheme], _ = filesystem(f"{somewhere}host", self.address.options, asynchronous=True)
        elif protocol(self.address.url) == "file":
            self[scheme] = AsyncFileSystemWrapper(fsspec.filesystem("file"), asynchronous=True)
        else:
            raise PermissionError("References on a server may not point to files on this machine.")
        return self[scheme]


def icechunk_store(url: str, storage_options: Options) -> GuardedStore:
    """The branch `main` of an Icechunk repository as it is now. Later commits do not change what is read."""
    options = options_for(url, storage_options)
    snapshot = retrying(lambda: _repository(url, options).lookup_branch("main"), url, options)
    return GuardedStore(Address(url, options, snapshot), read_only=True, connect=_connect_icechunk)


def icechunk_fingerprint(store: GuardedStore) -> str:
    """The snapshot of an `icechunk_store`, unless it may point to outside files, which can change without a commit."""
    url, options = store.address.url, store.address.options
    has_virtual_chunks = retrying(lambda: _repository(url, options).config.virtual_chunk_containers, url, options)
    return never_the_same() if has_virtual_chunks else store.address.snapshot


@functools.lru_cache(maxsize=16)
def _connect_icechunk(address: Address) -> Store:
    return _repository(address.url, address.options).readonly_session(snapshot_id=address.snapshot).store


def _repository(url: str, options: dict[str, Any]) -> Any:
    icechunk = _library("icechunk", url)
    storage = _icechunk_storage(icechunk, url, options)
    repository = icechunk.Repository.open(storage)
    containers = repository.config.virtual_chunk_containers or {}
    if not containers:
        return repository
    access = {prefix: _access_to(icechunk, container, url, options) for prefix, container in containers.items()}
    granted = {prefix: credentials for prefix, credentials in access.items() if credentials is not None}
    return icechunk.Repository.open(storage, authorize_virtual_chunk_access=icechunk.containers_credentials(granted))


def _icechunk_storage(icechunk: ModuleType, url: str, options: dict[str, Any]) -> Any:
    """Icechunk has its own clients, to which fsspec's options are translated."""
    kind = protocol(url)
    if kind == "file":
        return icechunk.local_filesystem_storage(url)
    if kind == "http":
        return icechunk.http_storage(url, headers=options.get("headers"))
    bucket, _, prefix = url.partition("://")[2].partition("/")
    if kind == "gs":
        return icechunk.gcs_storage(bucket=bucket, prefix=prefix, **_gcs_login(options))
    if kind != "s3":
        raise InputError(f"{redact(url)}: Icechunk repositories are read from a disk, S3, GCS or a web server.")
    endpoint = _s3_endpoint(options)
    return icechunk.s3_storage(
        bucket=bucket,
        prefix=prefix,
        region=(options.get("client_kwargs") or {}).get("region_name", "us-east-1" if endpoint else None),
        endpoint_url=endpoint,
        allow_http=str(endpoint).startswith("http://"),
        force_path_style=endpoint is not None,
        **_s3_login(options),
    )


def _access_to(icechunk: ModuleType, container: Any, url: str, options: dict[str, Any]) -> Any:
    """The credentials for the files that virtual chunks point to, or None if they are not to be read.

    The repository's author chose that place. So the user's keys go only to the service that they were given for, and
    only a repository on this disk may read files on it.
    """
    kind = protocol(container.url_prefix)
    is_same_service = kind == protocol(url)
    if kind == "file":
        return icechunk.Credentials.LocalFileSystemAccess() if is_same_service else None
    if kind == "http":
        return icechunk.Credentials.HttpAccess()
    if kind == "gs":
        return icechunk.gcs_credentials(**_gcs_login(options if is_same_service else {"token": "anon"}))
    if kind == "s3":
        is_same_service = is_same_service and container.store[0].endpoint_url == _s3_endpoint(options)
        return icechunk.s3_credentials(**_s3_login(options if is_same_service else {"anon": True}))
    return None


def _s3_endpoint(options: Mapping[str, Any]) -> str | None:
    return options.get("endpoint_url") or (options.get("client_kwargs") or {}).get("endpoint_url")


def _s3_login(options: Mapping[str, Any]) -> dict[str, Any]:
    if options.get("anon"):
        return {"anonymous": True}
    if options.get("profile"):
        raise InputError("Icechunk takes no `profile` in storage_options. Set AWS_PROFILE, or give `key` and `secret`.")
    client = options.get("client_kwargs") or {}
    login = {
        "access_key_id": options.get("key") or client.get("aws_access_key_id"),
        "secret_access_key": options.get("secret") or client.get("aws_secret_access_key"),
        "session_token": options.get("token") or client.get("aws_session_token"),
    }
    return login if login["access_key_id"] else {"from_env": True}


def _gcs_login(options: Mapping[str, Any]) -> dict[str, Any]:
    token = options.get("token")
    if token == "anon":
        return {"anonymous": True}
    return {"service_account_file": token} if str(token).endswith(".json") else {"from_env": True}


def _library(module: str, url: str) -> ModuleType:
    extra = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ImportError:
        where = redact(url)
        raise StoreError(f'{where} needs {extra}: pip install "pangeo-fi[{extra}]".', where) from None
