"""`ingest`: NetCDF files to a Zarr store for each variable of each run, and those into a catalog."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pangeo_fi.cluster.progress import track
from pangeo_fi.data.catalog.descriptor import enter, open_catalog, writable
from pangeo_fi.data.catalog.names import resolve
from pangeo_fi.data.cf import levels
from pangeo_fi.data.cf.time_axis import Stamps
from pangeo_fi.data.files.splice import Repeated
from pangeo_fi.data.ingest import writer
from pangeo_fi.data.ingest.plan import StorePlan, plan
from pangeo_fi.data.ingest.reading import FileField, FileReader, Labeller
from pangeo_fi.data.storage.lease import lease
from pangeo_fi.data.storage.locations import Location, Options, absolute
from pangeo_fi.data.storage.paths import expand
from pangeo_fi.data.storage.redaction import redact

if TYPE_CHECKING:
    from intake_esm import esm_datastore


def ingest(
    paths: Location | Iterable[Location],
    to: Location,
    *,
    catalog: Location | None = None,
    variables: str | Sequence[str] | None = None,
    level: levels.Level | Sequence[levels.Level] | None = None,
    labels: Mapping[str, str] | None = None,
    pattern: str | None = None,
    names: Mapping[str, Any] | None = None,
    repeated: Repeated = "error",
    missing: Sequence[float] | None = None,
    p0: float | None = None,
    time_units: str | None = None,
    stamps: Stamps = None,
    storage_options: Options = None,
) -> esm_datastore:
    """Copy NetCDF files to tidy Zarr stores, on the active cluster, and return the catalog that lists them.

    Run it again to finish an ingest that was stopped, to add later times, or to mend lost or damaged chunks. A store
    is readable, and enters the catalog, only once it is complete. Several ingests may run at once: they take turns.

    Args:
        paths: Files, globs or folders: monthly MERRA-2 files, E3SM or CESM history files, a CMIP tree, or any others.
        to: The folder or bucket prefix for the stores.
        catalog: A .json file, or "e3sm" or "merra2". By default, catalog.json in `to`.
        variables: What to copy, by the files' names or by those that `load` takes. By default, every field.
        level: Keep only these pressure levels of fields that have several, each as a variable named as in T050.
        labels: Facets for all the files, such as ``{"experiment_id": "pinatubo"}``, in place of those found in them.
        pattern: A regular expression whose named groups take facets from each path, as in ``ens(?P<member_id>\\\\d+)``.
        names: As in `load`.
        repeated: As in `open_fields`. So are `missing`, `p0`, `time_units` and `stamps`.
        storage_options: fsspec options for the files, the stores and the catalog. They are not written.
    """
    to = absolute(to)
    catalog = writable(catalog or f"{to}/catalog.json", storage_options)
    reader = FileReader(
        wanted=resolve(variables, names) if variables else None,
        levels=None if level is None else [level] if isinstance(level, str | int | float) else list(level),
        labeller=Labeller(labels or {}, pattern),
        settings={"missing": missing, "p0": p0, "time_units": time_units, "stamps": stamps},
        repeated=repeated,
        storage_options=storage_options,
    )
    given = [paths] if isinstance(paths, str | os.PathLike) else paths
    files = [url for path in given for url, kind in expand(path, storage_options) if kind == "netcdf"]
    stores = reader.fields_by_store(list(dict.fromkeys(files)))

    def write_store(fields: list[FileField], planned: StorePlan) -> str:
        with lease(planned.folder) as require_held:
            if planned.folder.read(writer.ROOT) == planned.root:
                if planned.update:
                    writer.write(planned.folder, planned.update, require_held)
                writer.tidy_up(planned.folder)
                return planned.folder.url
        return write_store(fields, plan(fields, to, repeated, storage_options))  # another ingest came first

    plans = [(fields, plan(fields, to, repeated, storage_options)) for fields in stores]  # all faults before any write
    for fields, planned in track(plans, "Stores", len(plans)):
        url = write_store(fields, planned)
        enter([{**fields[0].facets, "zstore": redact(url)}], catalog, storage_options)
    return open_catalog(catalog, storage_options)
