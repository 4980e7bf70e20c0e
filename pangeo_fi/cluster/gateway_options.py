"""Ordering workers of a size from a gateway, in whichever options its operator chose.

Most hubs offer the numbers `worker_memory`, in GiB, and `worker_cores`. Those run by 2i2c offer a list,
`worker_resource_allocation`, of sizes such as "2CPU, 14.5Gi".
"""

import math
import re
from typing import Any

import aiohttp
from dask.utils import parse_bytes

from pangeo_fi.cluster.settings import Cluster, config_as_variables
from pangeo_fi.errors import InputError, unknown

_ALLOCATION = "worker_resource_allocation"
_SIZE = re.compile(r"(?P<cores>[\d.]+) ?CPU, *(?P<memory>[\d.]+ ?[MGT]i?)")
_GIB = 2**30


def choose_options(gateway: Any, settings: Cluster) -> Any:
    """The gateway's options, set as `settings` asks."""
    options = gateway.cluster_options()
    given = dict(settings.options)
    size: dict[str, float] = {}
    if settings.threads:
        size["worker_cores"] = settings.threads
    if settings.memory:
        size["worker_memory"] = parse_bytes(settings.memory) / _GIB
    if _ALLOCATION in options:  # so that a study written for another hub runs here
        size |= {name: given.pop(name) for name in ("worker_cores", "worker_memory") if name in given.keys() - options}

    if size.keys() <= options.keys():
        given = _as_numbers(size, options) | given
    elif _ALLOCATION in options:
        given = {_ALLOCATION: smallest_allocation(gateway.sync(_allocations, gateway), **size)} | given
    else:
        offered = ", ".join(options) or "none"
        raise InputError(f"This gateway cannot size workers by `memory` or `threads`. Its `options` are: {offered}.")
    for name in given:
        if name not in options:
            raise unknown("gateway option", name, options)
    options.update(given)
    if isinstance(options.get("environment"), dict):
        options["environment"] = config_as_variables() | options["environment"]
    return options


def smallest_allocation(offered: list[str], worker_cores: float = 0, worker_memory: float = 0) -> str:
    """The smallest of the sizes on offer with at least these cores and GiB."""
    large_enough = {}
    for label in offered:
        if size := _SIZE.search(label):
            memory, cores = parse_bytes(size["memory"]) / _GIB, float(size["cores"])
            if memory >= worker_memory and cores >= worker_cores:
                large_enough[memory, cores] = label
    if not large_enough:
        raise InputError(f"No worker of this gateway is that large. Its {_ALLOCATION} offers: {'; '.join(offered)}.")
    return large_enough[min(large_enough)]


def _as_numbers(size: dict[str, float], options: Any) -> dict[str, float]:
    """Rounded up where the gateway takes whole numbers, as its defaults show."""
    return {name: math.ceil(amount) if isinstance(options[name], int) else amount for name, amount in size.items()}


async def _allocations(gateway: Any) -> list[str]:
    """The sizes on offer, from the gateway's REST API: its client keeps an option's choices to itself."""
    headers, _ = gateway.auth.pre_request(None)
    async with (
        aiohttp.ClientSession(raise_for_status=True, trust_env=True) as session,
        session.get(f"{gateway.address}/api/v1/options", headers=headers) as response,
    ):
        fields = (await response.json())["cluster_options"]
    return next(field["spec"]["options"] for field in fields if field["field"] == _ALLOCATION)
