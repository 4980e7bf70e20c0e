"""The name of the store for one variable of one run."""

import hashlib
import json
import re
from collections.abc import Mapping

from pangeo_fi.data.files.facets import FACETS
from pangeo_fi.data.ingest.writer import ROOT
from pangeo_fi.data.storage.folder import Folder
from pangeo_fi.data.storage.locations import Options


def folder_for(facets: Mapping[str, str], to: str, storage_options: Options) -> Folder:
    """Where the store of one variable of one run is, or goes.

    It is named by its labels. Two runs may have the same labels in different facets, and some disks ignore case, so
    a run that finds its name taken adds a digest of its facets.
    """
    labels = [facets[facet] for facet in FACETS if facets[facet]]
    words = [re.sub(r"[^A-Za-z0-9_.+-]", "-", label).lstrip(".") for label in labels]
    usual_words = words if words == labels else [*words, _digest(labels)]
    usual = Folder(f"{to}/{'.'.join(usual_words)}.zarr", storage_options)
    unique = Folder(f"{to}/{'.'.join(words)}.{_digest(sorted(facets.items()))}.zarr", storage_options)

    try:
        attrs = json.loads(usual.read(ROOT) or b"{}").get("attributes", {})
    except ValueError:  # opening it will say that it is damaged
        attrs = {}
    is_taken = "ingested" in attrs and any(attrs.get(facet, "") != facets[facet] for facet in FACETS)
    return unique if is_taken or unique.read(ROOT) else usual


def _digest(value: object) -> str:
    """It is part of the names of stores that users have, so it must never change."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]
