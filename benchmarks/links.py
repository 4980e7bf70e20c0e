"""False claims and power of `findings`, beside Granger's test (statsmodels) and PCMCI (tigramite).

    python -m benchmarks.links WORLDS.py [--studies 200] [--pcmci 40] [--first-seed 1000] [--only NAME ...]

WORLDS.py lists functions from a seed to a Dataset in `NULL`, `REAL` and `PLANTED`, with the target Y, the input X and
``attrs["inputs"]``. Without it, the worlds are those of the tests. `--speed` times all links among five fields.
"""

import argparse
import functools
import runpy
import time
import warnings
from collections.abc import Callable

import numpy as np
import xarray as xr

import pangeo_fi as pfi
from tests.inference import worlds as own_worlds

type World = Callable[[int], xr.Dataset]

LEVEL = 0.05
LAGS = 3
MODES = 3  # of each field, for Granger and PCMCI
CHEAPEST = {"reservoirs": 1, "hidden": 5}  # the test does not depend on the forecaster


def ours(z: xr.Dataset, inputs: list[str]) -> xr.Dataset:
    result = pfi.stzfi(z, pfi.ESN(target="Y", inputs=inputs, **CHEAPEST), surrogates=0)
    return pfi.findings(result).sel(feature="X")


def leading_scores(z: xr.Dataset) -> dict[str, np.ndarray]:
    """The leading EOF scores of each variable without a cubic trend, over (time, mode)."""
    trend = np.linalg.qr(np.vander(np.linspace(-1, 1, z.sizes["time"]), 4)).Q
    scores = {}
    for name, field in z.items():
        weighted = field * np.sqrt(np.cos(np.radians(z["lat"]))) if "lat" in field.dims else field
        values = weighted.values.reshape(len(trend), -1)
        scores[str(name)] = np.linalg.svd(values - trend @ (trend.T @ values), full_matrices=False).U[:, :MODES]
    return scores


def columns_of(scores: dict[str, np.ndarray], name: str) -> np.ndarray:
    owners = np.repeat(list(scores), [values.shape[1] for values in scores.values()])
    return np.flatnonzero(owners == name)


def granger(scores: dict[str, np.ndarray]) -> bool:
    from statsmodels.tsa.api import VAR

    fitted = VAR(np.hstack(list(scores.values()))).fit(LAGS)
    return fitted.test_causality(columns_of(scores, "Y").tolist(), columns_of(scores, "X").tolist()).pvalue <= LEVEL


def pcmci_p_values(scores: dict[str, np.ndarray]) -> np.ndarray:
    from tigramite.data_processing import DataFrame
    from tigramite.independence_tests.parcorr import ParCorr
    from tigramite.pcmci import PCMCI

    method = PCMCI(DataFrame(np.hstack(list(scores.values()))), ParCorr())
    return method.run_pcmci(tau_min=1, tau_max=LAGS)["p_matrix"]


def pcmci(scores: dict[str, np.ndarray]) -> bool:
    """Any link from a mode of X to one of Y, with Bonferroni's correction."""
    p = pcmci_p_values(scores)[np.ix_(columns_of(scores, "X"), columns_of(scores, "Y"))][..., 1:]
    return p.min() * p.size <= LEVEL


def row(name: str, world: World, seeds: range, pcmci_studies: int) -> str:
    """The share of studies with a link by each method, and how much of what ours names is wrong."""
    claims: dict[str, list[bool]] = {"findings": [], "coincides": [], "Granger": [], "PCMCI": []}
    times_named = times_wrong = wrong_band = 0
    for count, seed in enumerate(seeds):
        fields = world(seed)
        z = pfi.anomalies(fields.drop_vars(["when", "where"], errors="ignore"))
        found = ours(z, fields.attrs["inputs"])
        claims["findings"].append(bool(found["informative"]))
        claims["coincides"].append(bool(found["coincides"]))
        if "when" in fields.coords:
            named = found["significant"].values
            times_named += named.sum()
            times_wrong += (named & ~fields["when"].values[-len(named) :]).sum()
            wrong_band += (found["significant_by_lat"].values & ~fields["where"].any("lon").values).any()
        scores = leading_scores(z)
        claims["Granger"].append(granger(scores))
        if count < pcmci_studies:
            claims["PCMCI"].append(pcmci(scores))
    shares = " | ".join(f"{method} {sum(each)}/{len(each)}" for method, each in claims.items())
    return f"| {name} | {shares} | wrong times {times_wrong}/{times_named} | a wrong band {wrong_band}/{len(seeds)} |"


def speed() -> str:
    """CPU time for all links among five fields. PCMCI gets only the leading modes."""
    from pangeo_fi.inference.evidence import Calendar, TestedFeature, link_evidence

    weather = own_worlds.Weather(0)
    z = pfi.anomalies(weather.dataset({name: weather.red() for name in "ABCDE"}))
    scores = leading_scores(z)
    means = {name: z[name].mean(["lat", "lon"]).values for name in scores}
    features, calendar = [TestedFeature((name,)) for name in scores], Calendar.of(z["time"].values)
    result = pfi.pathway(z, pfi.ESN(target="A", inputs=list(z), **CHEAPEST), surrogates=0)
    pcmci_p_values({"A": scores["A"]})  # so that its import is not timed

    start = time.process_time()
    for target in scores:
        link_evidence(scores, means, target, features, calendar)
    pfi.findings(result)
    middle = time.process_time()
    pcmci_p_values(scores)
    return f"Five fields of {MODES} modes: findings {middle - start:.2f} s, PCMCI {time.process_time() - middle:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("worlds", nargs="?")
    parser.add_argument("--studies", type=int, default=200, help="of each world")
    parser.add_argument("--pcmci", type=int, default=40, help="of those studies that PCMCI gets, since it is slow")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--only", nargs="+", help="names of worlds")
    parser.add_argument("--speed", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore", xr.SerializationWarning)
    if options.speed:
        print(speed())
        return

    worlds: dict[str, World]
    if options.worlds:
        listed = runpy.run_path(options.worlds)
        worlds = {world.__name__: world for kind in ("NULL", "REAL", "PLANTED") for world in listed[kind]}
    else:
        worlds = {name: functools.partial(own_worlds.study, name) for name in own_worlds.NULL | own_worlds.PLANTED}
    seeds = range(options.first_seed, options.first_seed + options.studies)
    for name in options.only or worlds:
        print(row(name, worlds[name], seeds, options.pcmci), flush=True)


if __name__ == "__main__":
    main()
