"""Keep results of this release for `test_stored.py`: ``python -m tests.study.stored.write``.

Run it when the format changes. An archive that is there already is never replaced.
"""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np

import pangeo_fi as pfi
from pangeo_fi.study.store.store import FORMAT_VERSION
from tests.study.studies import ESN, NETWORK, run, simulated, write

SIZE = 'months = 48, grid = [4, 6], start = "1990-01"'
IMPORTANCE = f"""
data = {{ simulate = "e3sm", options = {{ members = 2, {SIZE} }} }}
counterfactual = {{ simulate = "e3sm", options = {{ members = 3, eruption_size = 0, {SIZE} }} }}
[[tune]]
name = "search"
train_until = 1992
grid.ridge = [0.5, 5]
{NETWORK}
[[importance]]
name = "all"
tuned = "search"
surrogates = 19
regions = 90
maps = true
""" + "".join(
    f'[[{kind}]]\nname = "all"\ntuned = "search"\n{more}\n'
    for kind, more in {
        "pathway": "surrogates = 0",
        "cross_validate": "train_until = 1992",
        "hold_out": "",
        "forecast": "train.member = 1",
    }.items()
)
YEARS = """
data = { simulate = "models", options = { models = 5, years = [1850, 1950], grid = [4, 6] } }
[[years]]
name = "all"
inputs = ["tas"]
modes = 3
hidden = [3]
years = [1920]
restarts = 2
"""


def contents(result):
    """The dimensions, shape and sum of every variable in every group."""
    groups = {node.path: node.to_dataset() for node in result.subtree} if hasattr(result, "subtree") else {"/": result}
    return {
        f"{path} {name}": [list(array.dims), list(array.shape), _total(array.values)]
        for path, ds in groups.items()
        for name, array in ds.variables.items()
    }


def _total(values):
    if values.dtype.kind not in "biuf":
        return " ".join(map(str, values.ravel()[[0, -1]]))
    return (
        f"{values[np.isfinite(values)].sum(dtype=float):.8g} with {np.count_nonzero(~np.isfinite(values))} not finite"
    )


if __name__ == "__main__":
    archive = Path(__file__).with_name(f"format_{FORMAT_VERSION}.tar.xz")
    assert not archive.exists(), f"{archive.name} stands for what users have stored."
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for stem, text in {"importance": IMPORTANCE, "years": YEARS}.items():
            top = f'output = "{stem}.zarr"\nreport = false\nevent = "1991-06"'
            run(write(folder, text, top=top, name=f"{stem}.toml"), prune=True)
        z = pfi.anomalies(simulated(None)).compute()
        model, annual = pfi.fit(z, ESN), pfi.simulate_models(1, (1850, 1950), (4, 6), seed=1).compute()
        years = pfi.predict_years(pfi.open_result(folder / "years.zarr", "years/all"), annual).to_dataset(name="years")
        saved = {
            "anomalies": z,
            "model": model,
            "forecast": pfi.forecast(model, z),
            "annual": annual,
            "predicted": years,
        }
        for stem, ds in saved.items():
            pfi.save(ds, folder / f"{stem}.zarr")
        listing = {store.name: contents(pfi.open_result(store)) for store in folder.glob("*.zarr")}
        (folder / "contents.json").write_text(json.dumps(listing))
        shutil.make_archive(str(archive).removesuffix(".tar.xz"), "xztar", folder)
