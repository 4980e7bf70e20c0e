"""What can be checked of deploy/kubernetes with no cluster: its values, given to the code that will read them."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from dask_gateway_server.backends.kubernetes.backend import KubeClusterConfig
from dask_gateway_server.backends.kubernetes.controller import KubeController
from dask_gateway_server.models import User
from jupyterhub.scopes import _check_scopes_exist
from oauthenticator.github import GitHubOAuthenticator
from traitlets.config import Config

from pangeo_fi.cluster.settings import WORKER_VARIABLES, config_as_variables

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "deploy" / "kubernetes"
HUB = yaml.safe_load((FOLDER / "jupyterhub.yaml").read_text())
GATEWAY = yaml.safe_load((FOLDER / "dask-gateway.yaml").read_text())["gateway"]
ACCOUNT, QUOTA = yaml.safe_load_all((FOLDER / "namespace.yaml").read_text())
DOCKERFILE = (FOLDER / "Dockerfile").read_text()
LOCKED = dict(re.findall(r"^(\S+)==(\S+)", (ROOT / "requirements.lock").read_text(), re.MULTILINE))


def validate(resource):
    kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)


def gateway_config(**set_file):
    """The gateway's configuration as its chart builds it: the backend, then `extraConfig` in the order of its keys."""
    c = Config()
    c.DaskGateway.backend_class = "dask_gateway_server.backends.kubernetes.KubeBackend"
    c.KubeClusterConfig.image = "{name}:{tag}".format(**GATEWAY["backend"]["image"])
    for role in ("scheduler", "worker"):
        c.KubeClusterConfig[f"{role}_extra_pod_config"] = GATEWAY["backend"][role]["extraPodConfig"]
    for setting in ("cores", "memory"):
        c.KubeClusterConfig[f"scheduler_{setting}"] = GATEWAY["backend"]["scheduler"][setting]["request"]
        c.KubeClusterConfig[f"scheduler_{setting}_limit"] = GATEWAY["backend"]["scheduler"][setting]["limit"]
    for _, code in sorted({**GATEWAY["extraConfig"], **set_file}.items()):
        exec(code, {"c": c, "get_config": lambda: c})
    return c


@pytest.fixture(scope="module")
def cluster():
    c = gateway_config(policy=(ROOT / "deploy" / "gateway_policy.py").read_text())
    options = c.Backend.cluster_options
    chosen = options.get_configuration(options.parse_options({"worker_cores": 2, "worker_memory": 8}), User("ada"))
    assert set(c.ClusterConfig) | set(c.KubeClusterConfig) <= set(KubeClusterConfig.class_trait_names())
    return KubeClusterConfig(config=c, **chosen)


def test_the_gateway_does_not_start_without_its_policy():
    with pytest.raises(SystemExit, match="--set-file"):
        gateway_config()


def test_a_cluster_is_limited_and_ends_when_idle(cluster):
    assert (cluster.cluster_max_workers, cluster.worker_threads, cluster.idle_timeout) == (32, 2, 1800)


@pytest.mark.slow
@pytest.mark.parametrize("is_worker", [False, True], ids=["scheduler", "worker"])
def test_pods_are_valid_and_share_the_notebooks_image_and_account(cluster, is_worker):
    pod = KubeController(api_url="http://api", gateway_instance="dask-gateway").make_pod(
        "hub", "abc", cluster, is_worker
    )
    pod["metadata"].setdefault("name", "worker")
    validate(pod)
    [container] = pod["spec"]["containers"]
    assert container["image"] == "{name}:{tag}".format(**HUB["singleuser"]["image"])
    assert pod["spec"]["serviceAccountName"] == HUB["singleuser"]["serviceAccountName"] == ACCOUNT["metadata"]["name"]
    assert container["args"][0] == "python"
    subprocess.run([sys.executable, *container["args"][1:4], "--help"], check=True, capture_output=True)


def test_the_other_resources_are_valid():
    validate(ACCOUNT)
    validate(QUOTA)
    rules = {"podSelector": {}, "egress": HUB["singleuser"]["networkPolicy"]["egress"]}
    validate({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "x"}, "spec": rules})


def test_users_and_their_servers_get_the_gateways_scope():
    [service] = HUB["hub"]["services"]
    for role in ("user", "server"):
        scopes = HUB["hub"]["loadRoles"][role]["scopes"]
        _check_scopes_exist(scopes)
        assert f"access:services!service={service}" in scopes
    address = HUB["hub"]["services"][service]["url"] + GATEWAY["prefix"]
    assert HUB["singleuser"]["extraEnv"]["DASK_GATEWAY__ADDRESS"] == address


def test_login_takes_its_secret_from_the_environment_and_admits_nobody_until_edited(monkeypatch):
    for name, source in HUB["hub"]["extraEnv"].items():
        monkeypatch.setenv(name, source["valueFrom"]["secretKeyRef"]["key"])
    assert set(HUB["hub"]["config"]["GitHubOAuthenticator"]) <= set(GitHubOAuthenticator.class_trait_names())
    login = GitHubOAuthenticator(config=Config(HUB["hub"]["config"]))
    assert (login.client_id, login.client_secret) == ("client-id", "client-secret")
    assert not any([login.allow_all, login.allowed_users, login.allowed_organizations])


def test_the_image_gets_its_files_and_pinned_packages():
    kept = re.findall(r"^!(.+)", (FOLDER / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    assert [name for name in kept if not (ROOT / name).exists()] == []
    assert HUB["singleuser"]["cmd"].removeprefix("/opt/pangeo-fi/") in kept
    [(extras, packages)] = re.findall(r'constraints\.txt "\.\[(.+)]" (.+)', DOCKERFILE)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(extras.split(",")) <= set(project["optional-dependencies"])
    assert {package for package in packages.split() if "==" not in package} <= LOCKED.keys()


def test_the_versions_of_the_image_the_charts_and_the_manual_agree():
    assert f"FROM python:{(ROOT / '.python-version').read_text().strip()}-" in DOCKERFILE
    [(chart, hub)] = re.findall(
        r"version (\S+), which runs JupyterHub ([\d.]+\d)", (FOLDER / "jupyterhub.yaml").read_text()
    )
    assert f"jupyterhub=={hub}" in DOCKERFILE
    pinned = re.findall(r"--install (\S+) .* --version (\S+)", (ROOT / "docs" / "deployment.md").read_text())
    assert dict(pinned) == {"hub": chart, "dask-gateway": LOCKED["dask-gateway"]}


def test_gateway_workers_get_the_settings_of_local_ones(cluster):
    assert cluster.environment == config_as_variables() | WORKER_VARIABLES
