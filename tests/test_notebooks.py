"""Every notebook runs from top to bottom, offline, shows each of its figures, and is kept without outputs."""

import ast
from pathlib import Path

import nbclient
import nbformat
import pytest

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
REAL_FILES = {
    "teleconnection": ["indices/nina34.data", "quirks/psl_ERA5_mon_194001-202212.nc"],
    "models": ["forcing/tau.line_2012.12.txt", "cmip6-regions/tas_annual_ar6_regions.nc"],
}
"""What a notebook tells its reader to fetch. The others need no file."""


def execute(notebook, folder, monkeypatch):
    """Run a notebook, and return its code cells."""
    monkeypatch.delenv("MPLBACKEND")  # so that the kernel shows figures as it does for a user
    nbclient.execute(notebook, cwd=str(folder), timeout=300)
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def pictures(cell):
    return [output.data["image/png"] for output in cell.outputs if "image/png" in output.get("data", {})]


def figures_drawn(cell):
    calls = [node for node in ast.walk(ast.parse(cell.source)) if isinstance(node, ast.Call)]
    return sum(".plot." in ast.unparse(call.func) for call in calls)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_the_notebook_runs_and_each_cell_shows_each_of_its_figures_once(path, tmp_path, monkeypatch, request):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells), "clear the outputs"
    for file in map(Path, REAL_FILES.get(path.stem, [])):
        assert f"`{file.name}`" in notebook.cells[0].source
        (tmp_path / file.name).symlink_to(request.getfixturevalue("data") / file)

    cells = execute(notebook, tmp_path, monkeypatch)

    assert [len(pictures(cell)) for cell in cells] == [figures_drawn(cell) for cell in cells]
    printed = [output.get("text", "") for cell in cells for output in cell.outputs]
    assert not [text for text in printed if "Warning:" in text]


def test_the_users_own_plots_show_after_ours_on_a_model_calendar(tmp_path, monkeypatch):
    sources = [
        "import pangeo_fi as pfi\n"
        "z = pfi.anomalies(pfi.simulate_e3sm(None, 48, (4, 6))[['T050']])\n"
        "assert z.time.dt.calendar == 'noleap'",
        "pfi.plot.global_means(z);",
        "pfi.plot.zonal_means(z);",
        "import matplotlib.pyplot as plt\nplt.plot([1, 2]);",
        "z.T050.mean(['lat', 'lon']).plot();",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in sources])
    cells = execute(notebook, tmp_path, monkeypatch)
    assert [len(pictures(cell)) for cell in cells] == [0, 1, 1, 1, 1]
