"""How the command line spells a cluster. It imports only click, so that ``--help`` stays quick."""

import functools
from collections.abc import Callable
from typing import Any

import click


def cluster_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the cluster's options to a command, which gets those that were typed as the dict ``cluster``.

    ``connect(table, **cluster)`` lays them over a study's ``[cluster]`` table, or over None.
    """

    @click.option(
        "--cluster",
        "address",
        metavar="WHERE",
        help="auto, local, gateway, none, or the address of a scheduler (tcp://) or a gateway (https://).",
    )
    @click.option("--workers", metavar="N|MIN-MAX", help="A number of workers, or a range that follows the load.")
    @click.option("--ship", is_flag=True, help="Send this copy of pangeo-fi to the workers.")
    @functools.wraps(command)
    def with_cluster(*args: Any, address: str | None, workers: str | None, ship: bool, **others: Any) -> Any:
        typed = {"address": address, "workers": workers, "ship": ship}
        return command(*args, cluster={name: value for name, value in typed.items() if value}, **others)

    return with_cluster
