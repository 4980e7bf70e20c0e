"""What a stored study found, in the words that the terminal and the report share."""

import json
from typing import Any

import xarray as xr

from pangeo_fi.inference.agreement import agreement
from pangeo_fi.inference.statements import statements
from pangeo_fi.study.config.settings import KINDS
from pangeo_fi.study.store.groups import dataset

_MAY_DIFFER = {"model": (), "method": ("name", "repeats", "surrogates", "regions", "maps")}


def summary(tree: xr.DataTree) -> dict[str, list[str]]:
    """The statements about each entry, by its path in the store.

    Where models are taken one at a time, a count of them comes first, under the path without a model's name.
    """
    kinds = {kind.kind: kind for kind in KINDS}
    nodes = dict(tree.subtree_with_keys)
    lines = {}
    for path in tree.attrs["entries"]:
        if (counts := counted_models(nodes[path])) is not None:
            lines[path.partition(".")[0]] = statements(counts)
        lines[path] = kinds[path.split("/")[0]].describe(nodes[path])
    return lines


def counted_models(node: xr.DataTree) -> xr.Dataset | None:
    """The `agreement` of the models that were taken one at a time, if `node` is the entry of the first of them."""
    if stored_findings(node) is None:
        return None
    found = {model: own for model, entry in alike(node, "model").items() if (own := stored_findings(entry)) is not None}
    return agreement(found) if len(found) > 1 else None


def stored_findings(node: xr.DataTree) -> xr.Dataset | None:
    """The findings of an entry, unless they come from the test of an earlier release, which claimed too much."""
    findings = node.children.get("findings")
    return dataset(findings) if findings is not None and "draws" in findings.attrs else None


def alike(node: xr.DataTree, differing: str) -> dict[str, xr.DataTree]:
    """The entries that differ from `node` only in their "model" or "method", by that. Empty unless `node` is first."""

    def settings(entry: xr.DataTree) -> dict[str, Any]:
        name, _, model = str(entry.name).partition(".")
        return json.loads(entry.attrs["settings"]) | {"name": name, "model": model}

    def shared(entry: xr.DataTree) -> dict[str, Any]:
        own = settings(entry)
        return {name: own[name] for name in own.keys() - {differing, *_MAY_DIFFER[differing]}}

    nodes = dict(node.root.subtree_with_keys)
    same_kind = [nodes[path] for path in node.root.attrs["entries"] if nodes[path].parent is node.parent]
    entries = [entry for entry in same_kind if shared(entry) == shared(node)]
    return {settings(entry)[differing]: entry for entry in entries} if entries[0] is node else {}
