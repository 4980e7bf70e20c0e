"""The demo, from the package as a user installs it: outside the checkout, from a wheel and from a git URL.

The dependencies are borrowed from this environment, so no index is reached.
"""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import xarray as xr

import pangeo_fi as pfi

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]


def call(*words, cwd):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize(("way", "options"), [("wheel", []), ("git", ["--cluster", "none"])])
def test_the_demo_runs_from_an_installed_package(tmp_path, need, way, options):
    if way == "git":
        need(shutil.which("git") and (CHECKOUT / ".git").exists(), "this is not a git checkout")
        package = f"git+{CHECKOUT.as_uri()}"
    else:
        call(sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path, cwd=CHECKOUT)
        [package] = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", symlinks=True)
    paths = sysconfig.get_paths("venv", {"base": tmp_path / "env", "platbase": tmp_path / "env"})
    (Path(paths["purelib"]) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python, program = (Path(paths["scripts"], name) for name in ("python", "pangeo-fi"))
    call(python, "-m", "pip", "install", "--ignore-installed", *OFFLINE, package, cwd=tmp_path)
    assert call(python, "-c", "import pangeo_fi; print(pangeo_fi.__file__)", cwd=tmp_path).stdout.startswith(
        paths["purelib"]
    )

    demo = call(program, "demo", *options, cwd=tmp_path)
    assert "Warning" not in demo.stderr
    assert ("Dashboard: http://127.0.0.1" in demo.stderr) == (way == "wheel")
    assert "The data are simulated" in demo.stdout
    assert (tmp_path / "pangeo-fi-demo/eruption_report/report.html").stat().st_size > 100_000
    store = tmp_path / "pangeo-fi-demo/eruption.zarr"
    found = pfi.episodes(xr.open_zarr(store, group="importance/stratosphere/findings").load())
    assert "1991-06" <= next(episode for episode in found if episode["feature"] == "AOD")["peak"] <= "1992-06"
    call(program, "init", cwd=tmp_path)
