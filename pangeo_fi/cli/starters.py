"""Studies to start from: the commented file of ``init``, and the simulated archive of ``demo``."""

from importlib.resources import files
from pathlib import Path

import pangeo_fi as pfi
from pangeo_fi.errors import InputError

_DEMO_MARK = ".pangeo-fi-demo"


def write_template(path: Path, template: str = "study.toml") -> None:
    """Copy a template to `path`, which must not exist."""
    text = files("pangeo_fi.cli").joinpath("templates", template).read_text(encoding="utf-8")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{path} exists, and is left alone. Choose another name.") from None
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def write_demo(folder: Path) -> Path:
    """Write what `folder` still lacks of the demo's stores, catalog and study, and return the study's path."""
    try:
        is_taken = folder.is_file() or (folder.exists() and any(folder.iterdir()))
        if is_taken and not (folder / _DEMO_MARK).exists():
            raise InputError(f"{folder} holds something other than the demo, and is left alone. Name another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _DEMO_MARK).touch()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    stores = []
    for experiment, size in {"eruption": 1, "no-eruption": 0}.items():
        ensemble = pfi.simulate_e3sm(members=3, eruption_size=size, start="1989-01")[["AOD", "LWTUP", "T050"]]
        for member in ensemble["member"].values:
            labels = {"source_id": "simulated", "experiment_id": experiment, "member_id": f"r{member}"}
            store = folder / "data" / f"{experiment}-r{member}.zarr"
            if not (store / ".zmetadata").exists():  # written last
                run = ensemble.sel(member=member, drop=True).assign_attrs(labels).compute()
                run.to_zarr(store, mode="w", zarr_format=2, consolidated=True)
            stores.append(store)
    pfi.write_catalog(stores, folder / "catalog.json")
    if not (folder / "study.toml").exists():
        write_template(folder / "study.toml", "demo.toml")
    return folder / "study.toml"
