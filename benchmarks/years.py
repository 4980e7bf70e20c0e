"""The year network: against scikit-learn in memory, at the paper's size on 1 GB workers, and its skill on CMIP6."""

import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import RidgeCV
from sklearn.neural_network import MLPRegressor

import pangeo_fi as pfi
from benchmarks.measure import QUICK, Row, isolated, timed
from pangeo_fi.data.simulate.models import planted_patterns

MODELS, UNSEEN, GRID, MODES = (6, 2, (12, 24), 10) if QUICK else (35, 5, (120, 240), 250)
SIZE = f"{MODELS} simulated models × 251 years × 2 × {GRID[0]} × {GRID[1]}, {MODES} components"
REGIONS = Path(__file__).resolve().parents[2] / "shared/data/cmip6-regions/tas_annual_ar6_regions.nc"


def scikit_learn(train: xr.Dataset, modes: int, regressor=None):
    """The same recipe in scikit-learn: each model's baseline, area weights, a PCA and one scale for each variable."""
    weights = np.sqrt(np.cos(np.radians(train["lat"].values[:, None]))).astype(np.float32) if "lat" in train else None

    def rows(field):
        values = field.values - field.sel(year=slice(1850, 1900)).values.mean(axis=1, keepdims=True)
        if weights is not None:
            values *= weights
        return values.reshape(-1, values[0, 0].size)

    pcas = {name: PCA(modes, svd_solver="randomized", random_state=0, copy=False) for name in train}
    scores = [pca.fit_transform(rows(train[name])) for name, pca in pcas.items()]
    scales = [own.std() for own in scores]
    years = np.tile(train["year"].values, train.sizes["source_id"])
    regressor = regressor or MLPRegressor(hidden_layer_sizes=(20, 20), activation="tanh", alpha=0.1, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        target = ((years - years.mean()) / years.std()).astype(np.float32)
        regressor.fit(np.hstack([own / scale for own, scale in zip(scores, scales, strict=True)]), target)

    def predict(other):
        x = np.hstack(
            [pca.transform(rows(other[name])) / s for (name, pca), s in zip(pcas.items(), scales, strict=True)]
        )
        return regressor.predict(x).reshape(-1, other.sizes["year"]) * years.std() + years.mean()

    return predict


def rmse(predicted, ds: xr.Dataset) -> float:
    return float(np.sqrt(np.mean((np.asarray(predicted) - ds["year"].values) ** 2)))


def in_memory(store: str) -> Row:
    ds = xr.open_zarr(store).load()
    train, unseen = ds.isel(source_id=slice(MODELS)), ds.isel(source_id=slice(MODELS, None))
    pfi.fit_years(train.isel(lat=[0, 1], lon=[0, 1]), pfi.YearNetwork(steps=1))  # imports, which the peer has done too
    ours = timed(lambda: pfi.fit_years(train, pfi.YearNetwork(modes=MODES)), repeats=1)
    theirs = timed(lambda: scikit_learn(train, MODES), repeats=1)
    errors = rmse(pfi.predict_years(ours.value, unseen), ds), rmse(theirs.value(unseen), ds)
    return Row(
        f"Year network from fields in memory: {SIZE}",
        ours,
        "scikit-learn's randomized PCA plus MLP",
        theirs,
        "3× at equal error",
        f"RMSE on {UNSEEN} unseen models: ours {errors[0]:.1f} years, theirs {errors[1]:.1f}",
    )


def on_small_workers(store: str) -> str:
    with pfi.connect(pfi.Cluster(address="local", workers=2, threads=1, memory="1GB"), progress=False) as client:
        workers = set(client.nthreads())
        net = pfi.fit_years(pfi.open_fields(store).isel(source_id=slice(MODELS)), pfi.YearNetwork(modes=MODES))
        maps = pfi.year_maps(net, [1900, 2000, 2100], reference=1850)
        lost = len(workers - set(client.nthreads()))
    planted = planted_patterns(GRID)
    likeness = [f"{name} {float(xr.corr(maps[name].sel(year=2100), planted[name])):.3f}" for name in planted]
    return (
        f"{lost} workers restarted; validation RMSE {float(net['rmse'].sel(set='validation')):.1f} years; "
        f"searches miss by at most {float(abs(maps['predicted_year'] - maps['year']).max()):.2f} years; "
        f"the maps of 2100 correlate with the planted patterns at {', '.join(likeness)}"
    )


def five_folds() -> Row:
    runs = xr.load_dataset(REGIONS)
    ds = runs.sel(experiment_id="historical", drop=True).fillna(runs.sel(experiment_id="ssp585", drop=True))
    ds = ds.dropna("source_id")
    fold = np.arange(ds.sizes["source_id"]) % 5

    def peer(regressor=None) -> float:
        fits = (scikit_learn(ds.isel(source_id=fold != n), ds.sizes["region"], regressor) for n in range(5))
        return rmse(np.concatenate([predict(ds.isel(source_id=fold == n)) for n, predict in enumerate(fits)]), ds)

    steps = {"steps": 10} if QUICK else {}
    ours, theirs = timed(lambda: pfi.cross_validate_years(ds, pfi.YearNetwork(**steps)), 1), timed(peer, 1)
    paper = pfi.YearNetwork(baseline=None, scale="each", eof_weights=None, ridge=0, recombine=0, **steps)
    return Row(
        "Year network in five folds by model: 20 CMIP6 models × 251 years × 59 regions",
        ours,
        "scikit-learn's PCA plus MLP",
        theirs,
        "RMSE of 18 years or less",
        f"RMSE in years: ours {float(ours.value['rmse']):.1f}, scikit-learn's MLP {theirs.value:.1f}, its ridge "
        f"{peer(RidgeCV(np.logspace(-2, 4, 13))):.1f}, the paper's recipe "
        f"{float(pfi.cross_validate_years(ds, paper)['rmse']):.1f}",
    )


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        store = f"{folder}/models.zarr"
        pfi.simulate_models(MODELS + UNSEEN, grid=GRID).to_zarr(store, zarr_format=2)
        yield in_memory(store)
        small = isolated(on_small_workers, store, repeats=1)
        yield Row(
            f"Year network and maps from Zarr, on 2 workers of 1 GB: {SIZE}", small, goal="finishes", note=small.value
        )
    if REGIONS.exists():
        yield five_folds()
