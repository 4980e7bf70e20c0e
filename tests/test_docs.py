"""The manual's ```python blocks run, page by page. Blocks fenced as ```py need something that a test cannot have."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import pangeo_fi as pfi

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page, data, tmp_path, monkeypatch):
    (tmp_path / "data").symlink_to(data)
    (tmp_path / "merra2_1986_1995.nc").symlink_to(data / "merra2" / "merra2_1986_1995.nc")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for number, block in enumerate(EXAMPLES[page], 1):
        exec(compile(block, f"{page}, example {number}", "exec"), namespace)
    plt.close("all")


def test_every_public_name_exists_and_is_in_the_api_page():
    listed = set(re.findall(r"^::: (\S+)", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), re.MULTILINE))
    public = [getattr(pfi, name) for name in pfi.__all__ if name != "plot"]
    assert {f"{item.__module__}.{item.__name__}" for item in public} <= listed
    assert {getattr(pfi.plot, name).__module__ for name in pfi.plot.__all__} <= listed
