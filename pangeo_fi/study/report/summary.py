"""What a stored study found, in the words that the terminal and the report share."""

import xarray as xr

from pangeo_fi.study.config.settings import KINDS


def summary(tree: xr.DataTree) -> dict[str, list[str]]:
    """The statements about each entry, by its path in the store."""
    kinds = {kind.kind: kind for kind in KINDS}
    nodes = dict(tree.subtree_with_keys)
    return {path: kinds[path.split("/")[0]].describe(nodes[path]) for path in tree.attrs["entries"]}
