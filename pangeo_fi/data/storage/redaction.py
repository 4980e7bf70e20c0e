"""Keeping credentials out of messages and results.

A location or a setting is redacted while it is still a value of its own, before it becomes part of any text. Only the
messages of other libraries have to be searched, and then for the very secrets that those libraries were given.
"""

import os
import re
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import Any

AWS_KEYS = {"key": "AWS_ACCESS_KEY_ID", "secret": "AWS_SECRET_ACCESS_KEY", "token": "AWS_SESSION_TOKEN"}
"""s3fs's options for credentials, and the environment variable of each."""

_SECRET_NAME = re.compile("key|secret|token|pass|auth|credential|signature|cookie|connection_string", re.IGNORECASE)
_NOT_SECRET = {"anon", "google_default", "cloud", "cache", "browser"}  # gcsfs's ways to find a token
_SHORTEST_SECRET = 8  # shorter ones are stand-ins, and would match plain words

_SCHEME = re.compile(r"(\w+::)*[A-Za-z][\w+.-]*://")
_URL_IN_TEXT = re.compile(r"[A-Za-z][\w+.-]{0,30}://[^\s'\"\\<>]+")
_HOST_AND_PORT = re.compile(r"(localhost|[\w-]+(\.[\w-]+)+|\[[\da-fA-F:]+\]):\d+")


def redact(value: object, storage_options: Mapping[str, Any] | None = None) -> Any:
    """A location, an exception or a table of settings, without credentials.

    A URL loses its user, its password and its query. Tables and lists keep their shape, and all else comes back as
    text in which no secret of `storage_options` or of the AWS environment variables is left.
    """
    if isinstance(value, Mapping):
        return {redact(name): redact(inner, storage_options) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [redact(inner, storage_options) for inner in value]
    if value is None or isinstance(value, bool | int | float):
        return value

    text = str(os.fspath(value) if isinstance(value, os.PathLike) else value)
    if _SCHEME.match(text) and not isinstance(value, BaseException):
        text, _ = _split_secrets(text)
    else:
        text = _URL_IN_TEXT.sub(lambda url: _split_secrets(url[0])[0], text)
    from_environment = [os.environ.get(variable, "") for variable in AWS_KEYS.values()]
    secrets = [*_secrets_among(storage_options or {}), *from_environment]
    return _without(text, [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET])


def describe(error: BaseException, url: str, storage_options: Mapping[str, Any] | None = None) -> str:
    """One line on what a library raised while it used `url`. It may have quoted any part of that, in any spelling."""
    _, secrets = _split_secrets(url)
    spellings = [*secrets, *map(urllib.parse.quote, secrets), *map(urllib.parse.unquote, secrets)]
    message = redact(error, storage_options)
    message = _without(message, [spelling for spelling in spellings if len(spelling) >= 4])
    first_line = message.strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:300]}"


def has_login(url: str) -> bool:
    """Whether a user or a password stands before the host of `url`."""
    _, _, rest = url.partition("://")
    start = re.split(r"[/?#]", rest)[0]
    if "@" in start:
        return True
    # A password may hold a slash, as AWS keys do. Then what looks like the host has a colon but no port.
    return "@" in rest and ":" in start and not _HOST_AND_PORT.fullmatch(start)


def _split_secrets(url: str) -> tuple[str, list[str]]:
    """The URL as it may be shown, and what was taken out of it."""
    if chained := re.fullmatch(r"(.*?::)(\w+://.*)", url, re.DOTALL):  # as in zip://a.nc::https://host/a.zip
        outer, outer_secrets = _split_secrets(chained[1])
        inner, inner_secrets = _split_secrets(chained[2])
        return outer + inner, outer_secrets + inner_secrets

    scheme, separator, rest = url.partition("://")
    secrets = []
    if has_login(url):
        query_start = rest.find("?", rest.index("@"))
        login_end = rest.rindex("@", 0, len(rest) if query_start < 0 else query_start)
        login, rest = rest[:login_end], rest[login_end + 1 :]
        secrets += [login, login.partition(":")[2]]
    path, _, query = rest.partition("?")
    if scheme.lower() in ("http", "https") or "=" in query:  # elsewhere a lone ? is a wildcard
        rest = path
        secrets.append(query)
    return scheme + separator + rest, secrets


def _secrets_among(options: Any, is_secret: bool = False) -> Iterator[str]:
    if isinstance(options, Mapping):
        for name, inner in options.items():
            yield from _secrets_among(inner, is_secret or bool(_SECRET_NAME.search(str(name))))
    elif is_secret and isinstance(options, str) and options not in _NOT_SECRET:
        yield options


def _without(text: str, secrets: list[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
