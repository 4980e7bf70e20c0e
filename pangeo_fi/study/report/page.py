"""The figures of a stored study as files, and one HTML page that holds them with its findings and its sources."""

import base64
import json
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import xarray as xr

from pangeo_fi.plot.drawing.style import offscreen
from pangeo_fi.study.entries.network import errors
from pangeo_fi.study.report.figures import figures
from pangeo_fi.study.report.summary import summary
from pangeo_fi.study.store.groups import dataset

PAGE = "report.html"
DPI = 150
SKILL = ("tune", "cross_validate", "hold_out")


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
    entries, taken = list(tree.attrs["entries"]), set[str]()
    with offscreen(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # the page has the name in full
        groups = [*entries, *["fields"] * ("fields" in tree.children)]
        pictures = {group: list(_draw(tree, group, folder, formats, taken)) for group in groups}
    skill = [row for group in entries for row in _errors(tree, group)]
    sources = json.loads(tree.attrs.get("sources", "[]"))
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("pangeo_fi.study.report"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = templates.get_template(PAGE).render(
        title=tree.attrs.get("title") or "Feature importance",
        version=tree.attrs["pangeo_fi_version"],
        origin=tree.attrs.get("source", ""),
        findings=summary(tree),
        results=[group for group in entries if group.split("/")[0] not in SKILL],
        skills=[group for group in entries if group.split("/")[0] in SKILL],
        pictures=pictures,
        errors=skill,
        forecasters=list(dict.fromkeys(name for row in skill for name in row["rmse"])),
        sources=_by_location(sources),
        left_out=json.loads(tree.attrs.get("left_out", "[]")),
        settings=json.dumps(json.loads(tree.attrs.get("study", "{}")), indent=2, ensure_ascii=False),
    )
    (folder / PAGE).write_text(page, encoding="utf-8")
    return folder / PAGE


def _draw(tree: xr.DataTree, group: str, folder: Path, formats: Sequence[str], taken: set[str]) -> Iterator[Picture]:
    for word, caption, figure in figures(tree, group):
        stem = _file_stem(group, word, taken)
        file = folder / f"{stem}.png"
        figure.savefig(file, dpi=DPI, facecolor="white", pil_kwargs={"compress_level": 3})
        for suffix in set(formats) - {"png"}:
            figure.savefig(folder / f"{stem}.{suffix}", dpi=2 * DPI)
        width, height = (round(inches * 110) for inches in figure.get_size_inches())
        yield Picture(file.name, caption, base64.b64encode(file.read_bytes()).decode(), width, height)


def _file_stem(group: str, word: str, taken: set[str]) -> str:
    """A name that is safe on any disk, and differs from those `taken` even where case is ignored."""
    plain = re.sub(r"[^\w]+", "-", f"{group[:50]} {word[-40:]}").strip("-")
    stem = next(s for n in range(len(taken) + 1) if (s := f"{plain}-{n + 1}" if n else plain).lower() not in taken)
    taken.add(stem.lower())
    return stem


def _errors(tree: xr.DataTree, group: str) -> Iterator[dict[str, Any]]:
    """Rows of the skill table: the mean RMSE of the network and of each baseline."""
    node = tree[group]
    assert isinstance(node, xr.DataTree)
    if "rmse_persistence" not in node.data_vars:
        return
    result = dataset(node)
    if "split" in result.dims:
        parts = {f"the times after {date}": result.sel(split=date) for date in result["split"].values}
    elif "train" in result.dims:
        parts = {"members not trained on": result}
    else:
        scored = "held-out data" if json.loads(result.attrs["settings"]).get("folds") else "the training data"
        targets = list(result["target"].values) if "target" in result.dims else []
        parts = {f"{scored}, for {name}": result.sel(target=name) for name in targets} or {scored: result}
    for scored, part in parts.items():
        yield {"group": group, "scored": scored, "units": result["rmse"].attrs.get("units", ""), "rmse": errors(part)}


def _by_location(sources: list[dict[str, Any]]) -> list[dict[str, str]]:
    """One row for each file or store, however many variables and runs it gave."""
    rows: dict[str, dict[str, dict[str, None]]] = {}
    for record in sources:
        row = rows.setdefault(record["location"], {"variables": {}, "runs": {}, "fingerprint": {}})
        row["variables"][record.get("variable", "")] = None
        row["runs"][" ".join(map(str, record.get("run", {}).values()))] = None
        row["fingerprint"][record.get("fingerprint", "")] = None
    return [{"location": at, **{name: ", ".join(seen) for name, seen in row.items()}} for at, row in rows.items()]
