"""Putting the report beside the store, on a disk or in a bucket, among files that may be somebody else's."""

import dataclasses
import json
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import xarray as xr

from pangeo_fi.cluster.progress import say
from pangeo_fi.data.storage.folder import Folder
from pangeo_fi.data.storage.locations import absolute
from pangeo_fi.errors import InputError, StoreError
from pangeo_fi.study.config.reading import read_study
from pangeo_fi.study.config.settings import default_report
from pangeo_fi.study.store.pieces import key
from pangeo_fi.study.store.results import read
from pangeo_fi.study.store.store import Store

PAGE = "report.html"
_MANIFEST = ".pangeo-fi.json"


@dataclasses.dataclass(frozen=True)
class _Manifest:
    """What pangeo-fi wrote in a report's folder, and so may replace."""

    files: list[str]
    key: str = ""
    """Stands for all that the report shows. It is empty while the files are being replaced."""

    @classmethod
    def of(cls, folder: Folder) -> _Manifest:
        stored = json.loads(folder.read(_MANIFEST) or b'{"files": []}')
        return cls([name for name in stored["files"] if Path(name).name == name], stored.get("key", ""))

    def write_to(self, folder: Folder) -> None:
        folder.write({_MANIFEST: json.dumps(dataclasses.asdict(self)).encode()})


def require_free(folder: Folder, output: str, names: Iterable[str] = (PAGE,)) -> None:
    """Refuse a place for the report where it would replace what pangeo-fi did not write."""
    if f"{folder.url}/".startswith(f"{output}/"):
        raise StoreError(f"The report {folder.name} would be inside the result store. Choose another `report`.")
    if folder.is_local and Path(folder.url).is_file():
        raise StoreError(f"{folder.name} is a file, and is left alone. Choose another folder for the report.")
    theirs = set(folder.names()) - set(_Manifest.of(folder).files)
    if in_the_way := theirs.intersection(names):
        raise StoreError(
            f"{folder.name}/{min(in_the_way)} was not written by pangeo-fi, and is left alone. "
            "Put the report elsewhere.",
            folder.name,
        )


def update(tree: xr.DataTree, store: Store, folder: Folder) -> None:
    """Draw the report, unless the one in `folder` is whole and shows the same."""
    manifest = _Manifest.of(folder)
    if manifest.key != _key_of(tree, store) or not set(manifest.files) <= set(folder.names()):
        say("Drawing the report")
        publish(tree, store, folder)


def publish(tree: xr.DataTree, store: Store, folder: Folder, formats: Sequence[str] = ()) -> None:
    """Draw the report of the entries that the study now has, in place of the last one.

    Figures are drawn in every format that they had before, too. Those of an entry that has left the study stay for as
    long as its result does.
    """
    from pangeo_fi.study.report.page import write_report

    old = _Manifest.of(folder).files
    earlier_formats = {Path(name).suffix[1:] for name in old} & {"pdf", "svg"}
    shown, former_entries = _current_entries(tree)
    with tempfile.TemporaryDirectory() as drafts:
        write_report(shown, drafts, sorted({*formats, *earlier_formats}))
        files = {path.name: path.read_bytes() for path in Path(drafts).iterdir()}
    require_free(folder, store.folder.url, files)

    former_figures = tuple(path.replace("/", "-") for path in former_entries)
    kept = {name for name in old if name.startswith(former_figures)} & set(folder.names())
    _Manifest(sorted({*old, *files})).write_to(folder)
    folder.write(files)
    folder.remove(set(old) - set(files) - kept)
    _Manifest(sorted({*files, *kept}), _key_of(tree, store)).write_to(folder)


def redraw(result: str, to: str | None, formats: Sequence[str]) -> str:
    """Publish the report of a store, or of the store of a study file. Returns where the page is."""
    study = None
    if result.lower().endswith(".toml"):
        problems: list[str] = []
        study = read_study(result, problems)
        if not study.output:
            raise InputError(problems[-1])
    output = study.output if study else absolute(result)
    options = study.storage_options if study else None

    store = Store(Folder(output, options))
    tree = read(store)
    if not isinstance(tree, xr.DataTree) or "entries" not in tree.attrs:
        raise InputError(f"{store.folder.name} was saved from Python, not by a study. Draw it with `pangeo_fi.plot`.")
    if study:  # these two change no result, so they need no new run
        tree.attrs |= {"title": study.title, "event": study.event}
    folder = Folder(to or (study and study.report_folder) or default_report(output), options)
    publish(tree, store, folder, formats)
    return f"{folder.name}/{PAGE}"


def _current_entries(tree: xr.DataTree) -> tuple[xr.DataTree, list[str]]:
    """The tree without the results that the study no longer names, and the paths of those."""
    tree = tree.copy()
    former = []
    for kind in tree.children.values():
        if kind.name == "fields":
            continue
        for name in list(kind.children):
            if f"{kind.name}/{name}" not in tree.attrs["entries"]:
                former.append(f"{kind.name}/{name}")
                del kind[name]
    return tree, former


def _key_of(tree: xr.DataTree, store: Store) -> str:
    results = {path: record and record["key"] for path, record in store.contents.items()}
    return key(results, {name: value for name, value in tree.attrs.items() if value})
