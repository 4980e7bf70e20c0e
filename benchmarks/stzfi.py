"""stZFI and the analyses around it, against the direct NumPy transcription and reservoirpy."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import xarray as xr

import pangeo_fi as pfi
from benchmarks.fields import variables
from benchmarks.measure import QUICK, Row, timed, traced
from tests import direct
from tests.samples import area, flat

NAMES = ["AOD", "LWTUP", "T050"]
ESN = pfi.ESN(target="T050", inputs=NAMES)
GRID = (18, 36) if QUICK else (180, 360)
SEEDS = itertools.count(1)


def anomalies(shape, **keywords):
    return pfi.anomalies(variables(NAMES, shape, **keywords)).compute()


def ours(z, esn=ESN, **keywords):
    return lambda: pfi.stzfi(z, esn.replace(seed=next(SEEDS)), **{"surrogates": 0} | keywords)


def with_findings(z, **keywords):
    return lambda: pfi.findings(ours(z, surrogates=39, **keywords)())


def _multiple(work, larger, other, smaller, most):
    """A row for a larger job that may take at most so many times as long."""
    goal = f"at least {1 / most:.2f}× ({most}× the time)"
    return Row(work, larger, other, smaller, goal, f"{larger.seconds / smaller.seconds:.1f}× the time")


def directly(z, reservoirs):
    weights = area(z) if "lon" in z.dims else z.area.values
    fields = {name: flat(z[name]) for name in NAMES}
    return direct.stzfi(
        fields, {"T050": fields["T050"]}, reservoirs, weights, eof_weights=dict.fromkeys(NAMES, weights)
    )[0]


def against_direct(work, z, hidden, goal=""):
    esn = ESN.replace(hidden=hidden)
    theirs = timed(lambda: directly(z, lambda columns: esn.encoder((columns - 1) // 4)[:2]), 1)
    miss = np.abs(pfi.stzfi(z, esn, surrogates=0).importance.values - theirs.value).max()
    theirs = traced(lambda: directly(z, functools.partial(direct.draw, hidden=hidden, seed=next(SEEDS))))
    return Row(work, traced(ours(z, esn), 9), "direct NumPy", theirs, goal, f"largest difference {miss:.0e}")


def run() -> Iterator[Row]:
    z = anomalies((96, *GRID))
    size = f"96 × {GRID[0]} × {GRID[1]}, 3 inputs"
    yield (plain := against_direct(f"`stzfi`, {size}, 50 units", z, 50, "40×"))
    yield against_direct(f"`stzfi`, {size}, 200 units", z, 200, "25×")
    tested = traced(with_findings(z), 5)
    yield Row(
        "The same at 50 units, with its null band and `findings`", tested, "direct NumPy, neither", plain.theirs, "25×"
    )
    longer = traced(ours(anomalies((960, *GRID))), 3)
    yield _multiple("`stzfi` at 960 months", longer, "itself at 96", plain.ours, 10)
    leads = traced(with_findings(z, leads=range(1, 13)), 3)
    yield _multiple("`stzfi` and `findings` at 12 leads", leads, "itself at one", tested, 4)
    yield against_direct("`stzfi`, 120 × 24 × 48", anomalies((120, 24, 48)), 50)
    yield against_direct("`stzfi`, 96 × 21,600 `ncol`", anomalies((96, 600 if QUICK else 21600)), 50)
    yield from _others(z, plain.ours)
    yield _search(z)
    yield _reservoirpy()


def _others(z, plain):
    daily = anomalies((400 if QUICK else 10950, 24, 48), freq="D")
    members = xr.concat([anomalies((96, 24, 48))] * (2 if QUICK else 50), "member")
    model, few = pfi.fit(z, ESN), xr.concat([z] * 3, "member")
    boxes = {f"{west}": {"lat": [-30, 30], "lon": [west, west + 30]} for west in range(0, 360, 30)}
    for work, function in {
        "`stzfi`, 30 years of days × 24 × 48": ours(daily),
        "`stzfi` and `findings`, 50 members × 96 × 24 × 48": with_findings(members),
        "`stzfi` with 12 boxes": ours(z, regions=boxes),
        "`stzfi` with `maps=True`, computed": lambda: ours(z, maps=True)().compute(),
        "`pathway`, 3 variables": lambda: pfi.pathway(z, ESN, surrogates=0),
        "`cross_validate`, 3 splits": lambda: pfi.cross_validate(z, ESN, ["1853", "1854", "1855"]),
        "`hold_out`, 3 members": lambda: pfi.hold_out(few, ESN),
        "`fit`": lambda: pfi.fit(z, ESN),
        "`forecast`, computed": lambda: pfi.forecast(model, z).compute(),
    }.items():
        yield Row(work, traced(function, 1 if "members" in work else 3))


def _search(z):
    grid = {
        "hidden": [25, 50, 100, 200],
        "input_scale": [0.1, 0.5],
        "input_density": [0.1, 0.5],
        "reservoir_density": [0.1, 0.5],
        "spectral_radius": [0.1, 0.5],
        "ridge": [0.5, 5, 50],
    }
    esn, weights = ESN.replace(seed=next(SEEDS)), area(z)
    search = timed(lambda: pfi.tune(z, esn, grid, "1853-12"), 1)

    def separately(setting):
        fields = {name: flat(z[name]) for name in NAMES}
        train = {name: field[:48] for name, field in fields.items()}
        found = {name: direct.eofs(field, 20, weights) for name, field in train.items()}
        root = np.sqrt(weights / weights.mean())
        x = np.hstack([fields[name] * root @ found[name][1].T for name in NAMES])
        net = direct.Network(x[:48], found["T050"][0], *setting.encoder(60)[:2], ridge=setting.ridge)
        squares = (fields["T050"][48:] - net.forecast(x)[-48:] @ found["T050"][3]) ** 2
        return np.sqrt((squares @ weights).mean() / weights.sum())

    settings = [pfi.best(search.value.sel(setting=at)) for at in search.value.setting]
    theirs = timed(lambda: [separately(setting) for setting in settings], 1)
    same = settings[np.argmin(theirs.value)] == pfi.best(search.value)
    return Row(
        "`tune`, the paper's 192 settings",
        search,
        "direct fits, one by one",
        theirs,
        "20×",
        "the same winner" if same else "ANOTHER WINNER",
    )


def _reservoirpy():
    from reservoirpy.nodes import Reservoir, Ridge

    x = np.random.default_rng(0).standard_normal((96, 60))
    y = x[:, :20]

    def mine():
        unfitted = ESN.replace(seed=next(SEEDS)).scaled_to(x, y)
        states = unfitted.predictors(x[:-1])  # once, as for reservoirpy
        return unfitted.refit(states, y, [1]).predict(states)

    def theirs():
        rows = np.hstack([x[3 - lag : -1 - lag] for lag in range(4)])
        forecasts = []
        for _ in range(10):
            nodes = Reservoir(
                50, sr=0.1, input_scaling=0.1, input_connectivity=0.5, rc_connectivity=0.5, seed=next(SEEDS)
            )
            states = nodes.run(rows)  # once, which is faster than a Model's fit and run
            forecasts.append(Ridge(5.0, fit_bias=False).fit(states, y[4:]).run(states))
        return np.mean(forecasts, 0)

    mine(), theirs()
    return Row(
        "Fitting 10 reservoirs and forecasting, 96 × 60 scores", timed(mine, 15), "reservoirpy", timed(theirs, 7), "5×"
    )
