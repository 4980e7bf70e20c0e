"""The figures of a stored study as files, and one HTML page that holds them with its findings and its sources."""

import base64
import json
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
import xarray as xr
from matplotlib.figure import Figure

from pangeo_fi.plot.drawing.style import offscreen
from pangeo_fi.study.report.figures import figures
from pangeo_fi.study.report.methods import methods
from pangeo_fi.study.report.settings import settings
from pangeo_fi.study.report.skill import skill_rows
from pangeo_fi.study.report.summary import summary
from pangeo_fi.study.report.variables import variables

PAGE = "report.html"
_DPI = 160
_WIDTH_IN_LETTERS = 37
"""Figures are narrow for their type, so that it can still be read when a phone shrinks them."""
_PIXELS_PER_INCH = 125
"""On a screen that has the room."""
_SKILL_KINDS = ("tune", "cross_validate", "hold_out")


@dataclass(frozen=True)
class Picture:
    file: str
    caption: str
    png: str
    """In base 64."""
    width: int
    height: int


def write_report(tree: xr.DataTree, folder: str | os.PathLike[str], formats: Sequence[str] = ()) -> Path:
    """Draw every figure of a study into `folder`, as PNG and in any further `formats`, and write the page there."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    entries = list(tree.attrs["entries"])
    skill = list(skill_rows(tree))
    paragraphs, references = methods(tree)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("pangeo_fi.study.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template(PAGE).render(
        title=tree.attrs.get("title") or "Feature importance",
        version=tree.attrs["pangeo_fi_version"],
        origin=tree.attrs.get("source", ""),
        findings=summary(tree),
        variables=variables(tree),
        results=[path for path in entries if path.split("/")[0] not in _SKILL_KINDS],
        skills=[path for path in entries if path.split("/")[0] in _SKILL_KINDS],
        has_links=any(path.startswith(("importance/", "pathway/")) for path in entries),
        pictures=_pictures(tree, folder, formats),
        errors=skill,
        forecasters=list(dict.fromkeys(name for row in skill for name in row.rmse)),
        methods=paragraphs,
        references=references,
        sources=_by_location(json.loads(tree.attrs.get("sources", "[]"))),
        left_out=json.loads(tree.attrs.get("left_out", "[]")),
        settings=settings(tree),
        as_written=json.dumps(json.loads(tree.attrs.get("study", "{}")), indent=2, ensure_ascii=False),
    )
    (folder / PAGE).write_text(page, encoding="utf-8")
    return folder / PAGE


def _pictures(tree: xr.DataTree, folder: Path, formats: Sequence[str]) -> dict[str, list[Picture]]:
    """Draw and save the figures of each entry, and those of the inputs, under "fields"."""
    paths = list(tree.attrs["entries"])
    if "fields" in tree.children:
        paths.append("fields")
    pictures: dict[str, list[Picture]] = {path: [] for path in paths}
    taken: set[str] = set()
    width = _WIDTH_IN_LETTERS * mpl.rcParams["font.size"] / 72
    with offscreen(), mpl.rc_context({"figure.figsize": (width, width)}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # the page has the name in full
        for path in paths:
            for word, caption, figure in figures(tree, path):
                stem = _file_stem(path, word, taken)
                pictures[path].append(_save(figure, caption, folder / f"{stem}.png", formats))
    return pictures


def _save(figure: Figure, caption: str, file: Path, formats: Sequence[str]) -> Picture:
    # With its layout done and put aside, matplotlib draws the figure once for each file, and not twice.
    layout = figure.get_layout_engine()
    assert layout is not None
    layout.execute(figure)
    figure.set_layout_engine(None)
    figure.savefig(file, dpi=_DPI, facecolor="white", pil_kwargs={"compress_level": 3})
    for suffix in set(formats) - {"png"}:
        figure.savefig(file.with_suffix(f".{suffix}"), dpi=2 * _DPI)
    width, height = (round(inches * _PIXELS_PER_INCH) for inches in figure.get_size_inches())
    return Picture(file.name, caption, base64.b64encode(file.read_bytes()).decode(), width, height)


def _file_stem(path: str, word: str, taken: set[str]) -> str:
    """A name that is safe on any disk, and differs from those `taken` even where case is ignored."""
    plain = re.sub(r"[^\w]+", "-", f"{path[:50]} {word[-40:]}").strip("-")
    stem, number = plain, 1
    while stem.lower() in taken:
        number += 1
        stem = f"{plain}-{number}"
    taken.add(stem.lower())
    return stem


def _by_location(sources: list[dict[str, Any]]) -> list[dict[str, str]]:
    """One row for each file or store, however many variables and runs it gave."""
    records = defaultdict(list)
    for record in sources:
        records[record["location"]].append(record)
    return [
        {
            "location": location,
            "variables": _each_once(record.get("variable", "") for record in own),
            "runs": _each_once(" ".join(map(str, record.get("run", {}).values())) for record in own),
            "fingerprint": _each_once(record.get("fingerprint", "") for record in own),
        }
        for location, own in records.items()
    ]


def _each_once(names: Iterator[str]) -> str:
    return ", ".join(dict.fromkeys(names))
