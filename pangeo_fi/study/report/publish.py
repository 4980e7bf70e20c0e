"""Putting the report beside the store, on a disk or in a bucket, among files that may be somebody else's."""

import json
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from pangeo_fi.data.storage.locations import absolute, redact
from pangeo_fi.errors import InputError, StoreError
from pangeo_fi.study.config.reading import read_study
from pangeo_fi.study.config.settings import default_report
from pangeo_fi.study.store.folder import Folder
from pangeo_fi.study.store.results import open_result

PAGE = "report.html"
_RECORD = ".pangeo-fi.json"
"""Lists the files that were written here, and so may be replaced."""


def require_free(folder: Folder, output: str, names: Iterable[str] = (PAGE,)) -> None:
    if f"{folder.url}/".startswith(f"{output}/"):
        raise StoreError(f"The report {folder.name} would be inside the result store. Choose another `report`.")
    if folder.is_local and Path(folder.url).is_file():
        raise StoreError(f"{folder.name} is a file, and is left alone. Choose another folder for the report.")
    ours = _record(folder)["files"]
    for name in (name for name in names if name not in ours and folder.read(name) is not None):
        raise StoreError(
            f"{folder.name}/{name} was not written by pangeo-fi, and is left alone. Put the report elsewhere.",
            folder.name,
        )


def is_published(folder: Folder, key: str) -> bool:
    record = _record(folder)
    return record.get("key") == key and all(folder.read(name) is not None for name in record["files"])


def publish(tree: xr.DataTree, folder: Folder, output: str, key: str = "", formats: Sequence[str] = ()) -> None:
    """Draw the report of the entries that the study now has, in place of the last one."""
    from pangeo_fi.study.report.page import write_report

    tree = tree.copy()
    for kind in (kind for name, kind in tree.children.items() if name != "fields"):
        kind.children = {name: node for name, node in kind.children.items() if node.path[1:] in tree.attrs["entries"]}
    with tempfile.TemporaryDirectory() as drafts:
        write_report(tree, drafts, formats)
        files = {path.name: path.read_bytes() for path in Path(drafts).iterdir()}
    require_free(folder, output, files)
    old = _record(folder)["files"]
    folder.write({_RECORD: json.dumps({"files": sorted({*old, *files})}).encode()})
    folder.write(files)
    folder.remove(set(old) - set(files))
    folder.write({_RECORD: json.dumps({"files": sorted(files), "key": key}).encode()})


def redraw(result: str, to: str | None, formats: Sequence[str]) -> str:
    """Publish the report of a store, or of the store of a study file. Returns where the page is."""
    output, beside, options = absolute(result), None, {}
    if result.lower().endswith(".toml"):
        problems: list[str] = []
        study = read_study(result, problems)
        if not study.output:
            raise InputError(problems[-1])
        output, beside, options = study.output, study.report_folder, study.storage_options
    tree = open_result(output, storage_options=options)
    if not isinstance(tree, xr.DataTree) or "entries" not in tree.attrs:
        raise InputError(f"{redact(output)} was saved from Python, not by a study. Draw it with `pangeo_fi.plot`.")
    if result.lower().endswith(".toml"):  # these two change no result, so they need no new run
        tree.attrs |= {"title": study.title, "event": study.event}
    folder = Folder(to or beside or default_report(output), options)
    publish(tree, folder, output, formats=formats)
    return f"{folder.name}/{PAGE}"


def _record(folder: Folder) -> dict[str, Any]:
    record = json.loads(folder.read(_RECORD) or b'{"files": []}')
    return record | {"files": [name for name in record["files"] if Path(name).name == name]}
