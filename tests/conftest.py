import os
from pathlib import Path

import hypothesis
import pytest

# Cloud clients must never look for credentials at a metadata address.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true", MPLBACKEND="agg")

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("seeded")

pytest_plugins = ["tests.servers"]

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def need():
    """`need(found, reason)` skips the test where something optional is absent, and fails it in CI."""

    def check(found, reason):
        if not found:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)

    return check


@pytest.fixture(scope="session")
def shared(need):
    need(SHARED.is_dir(), "the real data and reference values belong in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def data(shared):
    return shared / "data"


@pytest.fixture(scope="session")
def two_workers():
    """A cluster of two worker processes. It is not active until a test asks for `client`."""
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        yield cluster


@pytest.fixture
def client(two_workers):
    from distributed import Client

    with Client(two_workers) as active:
        yield active


@pytest.fixture(autouse=True)
def own_catalogs(tmp_path_factory, monkeypatch):
    """The folder of the user's own catalogs, with a copy of cmip6 that has no rows: the public one is never asked."""
    folder = tmp_path_factory.mktemp("own")
    (folder / "cmip6.json").write_text(
        '{"esmcat_version": "0.1.0", "attributes": [{"column_name": "source_id"}], "catalog_dict": [],'
        ' "assets": {"column_name": "zstore", "format": "zarr"}}'
    )
    monkeypatch.setenv("PANGEO_FI_CATALOGS", str(folder))
    return folder
