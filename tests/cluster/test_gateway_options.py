"""Sizing workers on real gateways, with the options that other hubs offer."""

import contextlib
import sys
from pathlib import Path

import pytest
import requests
from dask_gateway import Gateway

import pangeo_fi as pfi
from pangeo_fi.cluster.gateway import close_gateway
from pangeo_fi.cluster.gateway_options import choose_options
from pangeo_fi.cluster.settings import config_as_variables
from tests.servers import HOST, free_ports, serving, wait_until

pytestmark = pytest.mark.slow

SIZES = ["1CPU, 7.2Gi", "2CPU, 14.5Gi", "4CPU, 28.9Gi"]
FIELDS = {
    "sizes": f"Select('worker_resource_allocation', {SIZES}), Mapping('environment', {{'TZ': 'UTC'}})",
    "whole numbers": "Integer('worker_memory', 2)",
}


@contextlib.contextmanager
def gateway_with(fields, folder):
    [port] = free_ports(1)
    lines = [
        "from dask_gateway_server.options import *",
        f"c.DaskGateway.address, c.Proxy.address = '{HOST}:0', '{HOST}:{port}'",
        "c.DaskGateway.backend_class = 'dask_gateway_server.backends.local.UnsafeLocalBackend'",
        f"c.Backend.cluster_options = Options({fields})",
    ]
    (folder / "config.py").write_text("\n".join(lines))
    command = [Path(sys.executable).with_name("dask-gateway-server"), "--config", folder / "config.py"]
    with serving(command, port):
        wait_until(lambda: requests.get(f"http://{HOST}:{port}/api/health").ok, "the gateway")
        gateway = Gateway(f"http://{HOST}:{port}")
        yield lambda **settings: dict(choose_options(gateway, pfi.Cluster(address="gateway", **settings)))
        close_gateway(gateway)


def test_a_gateway_with_fixed_sizes_gives_the_smallest_that_is_enough(tmp_path):
    with gateway_with(FIELDS["sizes"], tmp_path) as options_for:
        for settings, size in [
            ({}, SIZES[0]),
            ({"memory": "7.5 GB"}, SIZES[0]),
            ({"memory": "7.5 GiB"}, SIZES[1]),
            ({"memory": "1 GB", "threads": 3}, SIZES[2]),
            ({"options": {"worker_memory": 8}}, SIZES[1]),
            ({"options": {"worker_resource_allocation": SIZES[2]}}, SIZES[2]),
        ]:
            assert options_for(**settings)["worker_resource_allocation"] == size
        assert options_for()["environment"] == config_as_variables() | {"TZ": "UTC"}
        with pytest.raises(pfi.InputError, match=r"that large.*4CPU, 28\.9Gi"):
            options_for(memory="64 GB")


def test_a_size_is_rounded_up_or_refused_but_never_ignored(tmp_path):
    with gateway_with(FIELDS["whole numbers"], tmp_path) as options_for:
        assert options_for(memory="3.5 GB") == {"worker_memory": 4}
        with pytest.raises(pfi.InputError, match=r"cannot size workers.*are: worker_memory"):
            options_for(threads=2)
