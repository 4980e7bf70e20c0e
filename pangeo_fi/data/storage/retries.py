"""Trying a request again while its fault may pass, and the error to show when it does not."""

import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from pangeo_fi.data.storage.redaction import describe, redact
from pangeo_fi.errors import InputError, StoreError

PATIENCE = 60.0
"""Seconds for which a busy or failing server is asked again. That is the deadline of gcsfs, too."""

PATIENCE_TO_CONNECT = 5.0
"""The same for a server that cannot be reached at all, which mostly means a wrong address or no internet."""

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 8.0
_PASSING_STATUSES = (408, 409, 429)  # a timeout, two conditional writes at once, too many requests


class Backoff:
    """The pauses between the tries of one request. They double, and vary so that workers do not retry in step."""

    def __init__(self) -> None:
        self._first_failure: float | None = None
        self._pause = _FIRST_PAUSE

    def pause_after(self, error: Exception) -> float | None:
        """Seconds to wait before the next try, or None if the fault will not pass or has lasted too long."""
        now = time.monotonic()
        if self._first_failure is None:
            self._first_failure = now
        if now - self._first_failure >= _patience_with(error):
            return None
        pause = self._pause * random.uniform(0.5, 1.5)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return pause


def retrying[T](
    action: Callable[[], T], url: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None
) -> T:
    """``action()``, tried again while its fault may pass. What remains is a `StoreError` that names `url`."""
    backoff = Backoff()
    while True:
        try:
            return action()
        except MemoryError:
            raise
        except Exception as error:
            pause = backoff.pause_after(error)
            if pause is None:
                raise failure(error, url, storage_options) from None
        time.sleep(pause)


def failure(
    error: Exception, url: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None
) -> InputError:
    """The error to show for a fault at `url`. Raise it ``from None``: the client's own may hold credentials."""
    from botocore.exceptions import NoCredentialsError, PartialCredentialsError

    if isinstance(error, InputError):
        return error
    url = os.fspath(url)
    where = redact(url, storage_options)
    if is_absent(error):
        return StoreError(f"{where} does not exist. Check the path, or the catalog row that names it.", where)

    found = describe(error, url, storage_options)
    is_refusal = isinstance(error, PermissionError | NoCredentialsError | PartialCredentialsError)
    if is_refusal or http_status(error) in (401, 403):
        message = f"Access to {where} is forbidden ({found})."
        if "://" in url:
            message += " Give credentials in storage_options, or anon=true if it is public."
        return StoreError(message, where)
    if error.__cause__ is not None:
        found += f", after {describe(error.__cause__, url, storage_options)}"
    return StoreError(f"Cannot use {where}: {found}", where)


def is_absent(error: Exception) -> bool:
    """Whether `error` says that there is no such file. fsspec raises the same when a web server merely fails."""
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        return False
    return error.__cause__ is None or http_status(error) == 404


def _patience_with(error: Exception) -> float:
    """For how many seconds a request that failed with `error` is worth repeating."""
    import aiohttp
    import botocore.exceptions
    import botocore.parsers
    import requests

    unreachable = (aiohttp.ClientConnectorError, botocore.exceptions.EndpointConnectionError, ConnectionRefusedError)
    interrupted = (
        ConnectionError,
        TimeoutError,
        aiohttp.ClientConnectionError,
        aiohttp.ClientPayloadError,
        botocore.exceptions.ConnectionError,
        botocore.exceptions.HTTPClientError,
        botocore.exceptions.IncompleteReadError,
        botocore.parsers.ResponseParserError,
        requests.ConnectionError,  # gcsfs raises it for the status 502
    )
    for cause in _causes(error):
        if isinstance(cause, unreachable):
            return PATIENCE_TO_CONNECT
        if isinstance(cause, interrupted):
            return PATIENCE
    status = http_status(error) or 0
    return PATIENCE if status >= 500 or status in _PASSING_STATUSES else 0


def http_status(error: Exception) -> int | None:
    """The status with which a server refused, as aiohttp, gcsfs or botocore report it."""
    for cause in _causes(error):
        status = getattr(cause, "status", None) or getattr(cause, "code", None)
        response = getattr(cause, "response", None)
        if isinstance(response, Mapping):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if isinstance(status, int) and status >= 400:
            return status
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those behind it: fsspec's file systems wrap the errors of their clients."""
    while error is not None:
        yield error
        error = error.__cause__
