"""The manual's pages on studies hold only settings that exist, and all of those."""

import re
import runpy
from pathlib import Path

import pytest

from pangeo_fi.study.config.reading import read_study
from pangeo_fi.study.config.settings import KINDS
from pangeo_fi.study.config.source import DataSource

DOCS = Path(__file__).parents[2] / "docs"
SNIPPETS = re.findall(
    r"^```toml\n(.*?)^```", (DOCS / "studies.md").read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
)


def test_the_reference_lists_every_setting():
    page = runpy.run_path(str(DOCS / "study_reference.py"))["tables"]()
    listed = set(re.findall(r"(?m)^\| `(\w+)` \|", page))
    assert {name for model in (DataSource, *KINDS) for name in model.model_fields} <= listed
    assert "| `hidden` | `50` |" in page


@pytest.mark.parametrize("number", range(len(SNIPPETS)))
def test_each_snippet_is_part_of_a_valid_study(tmp_path, number):
    (tmp_path / "study.toml").write_text(SNIPPETS[number], encoding="utf-8")
    problems = []
    read_study(tmp_path / "study.toml", problems)
    assert not [
        p for p in problems if not re.match(r"There is no \[data\]|There is nothing to run|`output` is missing", p)
    ]
