import subprocess
import sys
import tomllib

import click
import pydantic
import pytest
from click.testing import CliRunner

from pangeo_fi import Cluster
from pangeo_fi.cli.cluster_options import cluster_options


@pytest.mark.parametrize(
    ("address", "kind"),
    [
        ("local", "local"),
        ("https://hub.example.org/services/dask-gateway", "gateway"),
        ("http://127.0.0.1:8000", "gateway"),
        ("tls://node7:8786", "scheduler"),
        ("node7:8786", "scheduler"),
        ("jobs/scheduler.json", "scheduler"),
    ],
)
def test_an_address_says_what_it_is(address, kind):
    assert Cluster(address=address).kind == kind


def test_python_toml_and_the_command_line_agree():
    @click.command()
    @cluster_options
    def command(cluster):
        return Cluster(**cluster)

    typed = CliRunner().invoke(command, "--cluster gateway --workers 2-20 --ship", standalone_mode=False).return_value
    written = Cluster(**tomllib.loads('address = "gateway"\nworkers = [2, 20]\nship = true'))
    assert typed == written == Cluster(address="gateway", workers=(2, 20), ship=True)


def test_a_study_for_a_gateway_can_be_pointed_elsewhere():
    study = Cluster(address="gateway", workers=20, options={"worker_memory": 8}, ship=True)
    assert study.override(workers="4") == study.replace(workers=4)
    assert study.override(address="tcp://node7:8786") == Cluster(address="tcp://node7:8786", ship=True)
    assert study.override(address="local") == Cluster(address="local", ship=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"address": "gatway"}, "Did you mean 'gateway'"),
        ({"address": "tcp://node7"}, "tcp://host:8786"),
        ({"worker": 2}, "Did you mean 'workers'"),
        ({"workers": 0}, "1 or more"),
        ({"workers": True}, "1 or more"),
        ({"workers": "many"}, "range such as 2-20"),
        ({"workers": [8, 2]}, "fewest to the most"),
        ({"memory": 4}, "with its unit"),
        ({"address": "node7:8786", "workers": 2}, "`workers` needs the address"),
        ({"address": "gateway", "name": "abc", "workers": 2}, "keeps its size"),
        ({"name": "abc", "memory": "4 GB"}, "keeps its size"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(pydantic.ValidationError, match=message):
        Cluster(**settings)


@pytest.mark.parametrize("settings", [{"address": "https://ada:hunter2@hub/"}, {"environment": ["KEY=hunter2"]}])
def test_a_secret_in_the_wrong_place_is_refused_and_not_repeated(settings):
    with pytest.raises(pydantic.ValidationError) as refusal:
        Cluster(**settings)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.slow
def test_working_without_a_cluster_does_not_import_distributed():
    script = "import sys, pangeo_fi as pfi; pfi.connect(None).close(); sys.exit('distributed' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
