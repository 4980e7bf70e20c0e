"""Where work runs, said the same way in Python, in a study's ``[cluster]`` table and on the command line."""

import re
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

import pydantic

from pangeo_fi.errors import unknown
from pangeo_fi.settings import Settings

Kind = Literal["auto", "none", "local", "gateway", "scheduler"]
Count = Annotated[int, pydantic.Field(ge=1, strict=True)]

_WORDS: tuple[Kind, ...] = ("auto", "none", "local", "gateway")
_APPLY_TO = {
    "workers": ("auto", "local", "gateway"),
    "threads": ("auto", "local", "gateway"),
    "memory": ("auto", "local", "gateway"),
    "options": ("auto", "gateway"),
    "name": ("auto", "gateway"),
}
"""The kinds of address with which each setting makes sense."""

WORKER_CONFIG = {"distributed.p2p.comm.buffer": "16 MiB", "distributed.p2p.storage.buffer": "16 MiB"}
"""Dask's own buffers for rechunking, of 1 GiB and 100 MiB, kill small workers."""
WORKER_VARIABLES = {"MALLOC_TRIM_THRESHOLD_": str(2**25), "MALLOC_MMAP_THRESHOLD_": str(2**22)}
"""With dask's own, glibc gives back every freed array, and half of a worker's time goes on page faults."""
ROOMY_THREAD = 10**9
"""The bytes for each thread that a worker needs for those variables. With less, kept memory stalls rechunking."""


def config_as_variables() -> dict[str, str]:
    """`WORKER_CONFIG` as environment variables. deploy/gateway_policy.py sets these and `WORKER_VARIABLES`."""
    return {f"DASK_{key.upper().replace('.', '__')}": value for key, value in WORKER_CONFIG.items()}


class Cluster(Settings):
    """Where work runs. `connect` starts or joins it."""

    model_config = pydantic.ConfigDict(hide_input_in_errors=True)

    address: str = "auto"
    """``"local"`` for worker processes on this machine; ``"gateway"`` for the hub's dask-gateway, or the ``https://``
    address of another; the ``tcp://`` or ``tls://`` address of a running scheduler, or its ``.json`` scheduler file;
    ``"none"`` to start nothing. ``"auto"`` takes the active client, else the scheduler or gateway in dask's
    configuration, else ``"local"``."""
    workers: Count | tuple[Count, Count] | None = None
    """A number of workers, or ``[fewest, most]`` for a cluster that follows the load. By default, one per core on this
    machine and 1 to 8 on a gateway."""
    threads: Count | None = None
    """Threads in each worker. By default this machine's cores are shared out, or the gateway decides."""
    memory: str | None = None
    """The memory of each worker, such as ``"4 GB"``. A gateway that offers fixed sizes gives the smallest that has
    this much. By default this machine's memory is shared out, or the gateway decides."""
    options: dict[str, Any] = pydantic.Field(default_factory=dict, repr=False)
    """The gateway's own cluster options, such as ``worker_memory`` or ``image``."""
    name: str | None = None
    """The name of a running gateway cluster to join. It is left running."""
    ship: bool = False
    """Send this copy of pangeo-fi to the scheduler and to every worker, present and future."""
    install: tuple[str, ...] = ()
    """Packages for pip to install on the scheduler and on every worker."""
    environment: tuple[str, ...] = ()
    """The names of environment variables to copy from this process to the workers, such as ``"AWS_PROFILE"``."""
    timeout: float = pydantic.Field(600, gt=0)
    """Seconds to wait for the first worker."""

    @property
    def kind(self) -> Kind:
        """The kind of place that `address` names."""
        return "gateway" if self.name and self.address == "auto" else _kind(self.address)

    @property
    def sizes(self) -> dict[str, Any]:
        """Those of the settings that size a new cluster which were given."""
        return {name: size for name in ("workers", "threads", "memory", "options") if (size := getattr(self, name))}

    def override(self, **changes: Any) -> Self:
        """Like `replace`, but another kind of address drops the settings that do not apply to it."""
        kind = _kind(changes.get("address", self.address))
        kept = {name: value for name, value in self if kind in _APPLY_TO.get(name, (kind,))}
        if {kind, self.kind} == {"local", "gateway"}:  # one machine is shared out, and a cloud's workers are ordered
            del kept["threads"], kept["memory"]
        if (self.kind, kind) == ("gateway", "local"):  # a number that suits a cloud would swamp one machine
            del kept["workers"]
        return type(self)(**{**kept, **changes})

    @pydantic.field_validator("workers", mode="wrap")
    @classmethod
    def _count_or_range(cls, given: Any, validate: pydantic.ValidatorFunctionWrapHandler) -> Any:
        workers = given
        if isinstance(given, str) and (typed := re.fullmatch(r"(\d+)(?:-(\d+))?", given.replace(" ", ""))):
            fewest, most = typed.groups()
            workers = (int(fewest), int(most)) if most else int(fewest)
        try:
            workers = validate(workers)
        except pydantic.ValidationError:
            raise ValueError(f"Give 1 or more workers, or a range such as 2-20. Found {given!r}.") from None
        if isinstance(workers, tuple) and workers[0] > workers[1]:
            raise ValueError(f"A range of workers runs from the fewest to the most. Found {given!r}.")
        return workers

    @pydantic.field_validator("memory", mode="before")
    @classmethod
    def _has_a_unit(cls, memory: Any) -> Any:
        if memory is not None and not re.fullmatch(r"(?i)(?=.*[1-9])\d+(\.\d+)? ?[MGT](i?B)?", str(memory)):
            raise ValueError(f"Give the memory with its unit, such as '4 GB'. Found {memory!r}.")
        return memory

    @pydantic.field_validator("environment")
    @classmethod
    def _names_only(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not all(name.isidentifier() for name in names):
            raise ValueError("List the names of the variables alone. Their values come from this process.")
        return names

    @pydantic.model_validator(mode="after")
    def _settings_apply(self) -> Self:
        kind = self.kind
        for name, kinds in _APPLY_TO.items():
            if getattr(self, name) and kind not in kinds:
                raise ValueError(f"`{name}` needs the address {' or '.join(map(repr, kinds))}, not {kind!r}.")
        if self.name and self.sizes:
            raise ValueError(
                f"A cluster that is joined by `name` keeps its size: leave out {' and '.join(self.sizes)}."
            )
        return self


def _kind(address: str) -> Kind:
    for word in _WORDS:
        if address == word:
            return word
    url = urlsplit(address if "://" in address else f"//{address}")
    if url.username is not None:
        raise ValueError("Leave credentials out of the address. A gateway reads its token from JUPYTERHUB_API_TOKEN.")
    if url.scheme in ("http", "https"):
        return "gateway"
    if address.endswith(".json") or re.search(r":\d+/?$", address):
        return "scheduler"
    raise ValueError(f"{unknown('cluster', address, _WORDS)} An address looks like tcp://host:8786 or https://host/.")
