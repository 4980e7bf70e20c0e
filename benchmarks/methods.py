"""Each method of importance on simulated worlds with a known truth, and its time against its number of replays.

`python -m benchmarks methods` gives the timings. `python -m benchmarks.methods [SEEDS]` gives the tables of detections.
"""

import functools
import multiprocessing
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from scipy import stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.inspection import permutation_importance

import pangeo_fi as pfi
from benchmarks.measure import QUICK, Row, timed
from pangeo_fi.importance.methods import plan
from tests import planted

LEVEL, LAGS = 0.05, 4
COLUMNS = {
    "Cause": (planted.bystander, "cause"),
    "Bystander": (planted.bystander, "bystander"),
    "Chain: direct": (planted.chain, "middle"),
    "Chain: indirect": (planted.chain, "first"),
    "Nonlinear": (planted.nonlinear, "cause"),
    "Switches on": (planted.switch, "cause"),
}
STUDIES = {
    "One pattern of red noise (0.8)": (planted.nothing, {}),
    "White noise in 24 cells": (planted.scattered, {}),
    "White noise in 24 cells, 5 members": (planted.scattered, {"members": 5}),
    "Red noise (0.8) in 24 cells, 5 members": (planted.scattered, {"memory": 0.8, "members": 5}),
    "Red noise (0.95) in 24 cells": (planted.scattered, {"memory": 0.95}),
    "An eruption with no effect": (planted.eruption, {"effect": 0}),
    "An eruption with an effect": (planted.eruption, {}),
}


def ours(world, seed, network=None, **how):
    """Whether each input is found, and its mean importance."""
    found = pfi.findings(planted.analysed(world, seed, network=network, surrogates=19, repeats=3, **how))
    return {
        name: (bool(found.informative.sel(feature=name)), float(found.importance.sel(feature=name).mean()))
        for name in found.feature.values
    }


def lagged(world, seed):
    """The last values of each input's area mean over (time, input, lag), and the next of the target's."""
    z = pfi.anomalies(planted.fields(world, seed)).mean(["member", "lat", "lon"])
    windows = np.lib.stride_tricks.sliding_window_view(z.to_dataarray().values.T[:-1], LAGS, 0)
    return list(z), windows, z.y.values[LAGS:]


def forest(world, seed):
    """Permutation on held-out times, with the rule of scikit-learn's guide: a mean above two standard deviations."""
    names, x, y = lagged(world, seed)
    x, train = x.reshape(len(x), -1), 2 * len(x) // 3
    model = RandomForestRegressor(50, random_state=seed).fit(x[:train], y[:train])
    drops = permutation_importance(model, x[train:], y[train:], n_repeats=10, random_state=seed).importances
    each = drops.reshape(len(names), LAGS, -1).sum(1)
    return {name: (drop.mean() > 2 * drop.std(), drop.mean()) for name, drop in zip(names, each, strict=True)}


def correlation(world, seed):
    """A t-test with the sample size reduced for autocorrelation, and Bonferroni's correction over inputs and lags."""
    names, x, y = lagged(world, seed)
    r = np.abs(stats.pearsonr(x, y[:, None, None]).statistic).max(1)
    memory = stats.pearsonr(x[:, :, -1], x[:, :, -2]).statistic * stats.pearsonr(y[1:], y[:-1]).statistic
    freedom = len(y) * np.minimum((1 - memory) / (1 + memory), 1) - 2
    p = 2 * stats.t.sf(r * np.sqrt(freedom / (1 - r**2)), freedom) * x[0].size
    return dict(zip(names, zip(p <= LEVEL, r, strict=True), strict=True))


METHODS = {
    **{
        f'`"{name}"`': functools.partial(ours, method=name)
        for name in ("zero", "permute", "shuffle", "conditional", "shapley")
    },
    '`"zero"`, `folds=5`': functools.partial(ours, folds=5),
    '`"zero"`, `quadratic=True, input_scale=0.5`': functools.partial(
        ours, network={"quadratic": True, "input_scale": 0.5}
    ),
    "Random forest, permutation": forest,
    "Lagged correlation": correlation,
}


def trial(method, seed):
    """Whether each column's input was found, whether any noise was, and the sizes of the bystander and the cause."""
    found = functools.cache(lambda world: METHODS[method](world, seed))
    noise = any(found(planted.nothing)[name][0] for name in "ab")
    sizes = [found(planted.bystander)[name][1] for name in ("bystander", "cause")]
    return [*(found(world)[name][0] for world, name in COLUMNS.values()), noise, *sizes]


def study(name, seed):
    """Whether the summary claims anything of another variable, and whether any month of one passes on its own."""
    world, options = STUDIES[name]
    result = planted.analysed(world, seed, options)
    found = pfi.findings(result)
    claims = not pfi.statements(found)[0].startswith("No finding")
    return claims, bool((result.p_value.drop_sel(feature="y") <= LEVEL).any())


def months(seed):
    """The shares of the months with an effect that are named, and of the named months that have none."""
    named = pfi.findings(planted.analysed(planted.switch, seed)).significant.sel(feature="cause").values
    on = planted.MONTHS - planted.SWITCH
    return named[-on:].mean(), named[:-on].sum() / max(named.sum(), 1)


def many_modes(method, seed):
    """The sizes of the cause and the bystander, on the training data and then on held-out times."""
    options, network = {"weather": planted.patchy}, {"hidden": 50, "reservoirs": 10}
    each = (
        planted.analysed(planted.bystander, seed, options, network, method=method, folds=folds, surrogates=0)
        for folds in (None, 5)
    )
    return [result.importance.mean(["member", "time"]).values[:2] for result in each]


def tables(seeds):
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:

        def mean(function, *args, count=seeds):
            return np.mean(list(pool.map(functools.partial(function, *args), range(count))), 0)

        yield from heading("Method", *COLUMNS, "Noise", "Bystander ÷ cause")
        for method in METHODS:
            *rates, bystander, cause = mean(trial, method)
            yield line(method, *rates, bystander / cause)
        yield from heading("Bystander ÷ cause, 24 independent cells", "Training data", "`folds=5`")
        for method in ("zero", "conditional"):
            yield line(f'`"{method}"`', *(bystander / cause for cause, bystander in mean(many_modes, method)))
        yield from heading("World", "Studies with a finding", "Studies with some `p_value` ≤ 0.05")
        for name in STUDIES:
            yield line(name, *mean(study, name, count=2 * seeds))
        yield from heading("World", "Months with an effect that are named", "Named months with none")
        yield line("Switches on", *mean(months, count=2 * seeds))


def heading(*names):
    return ["", f"| {' | '.join(names)} |", "| --- " * len(names) + "|"]


def line(name, *shares):
    return f"| {name} | {' | '.join(f'{share:.0%}' for share in shares)} |"


def run() -> Iterator[Row]:
    """Few cells and many months, so that the replays take the time."""
    z = pfi.anomalies(planted.fields(planted.nothing, 0, months=120 if QUICK else 1200))
    esn = pfi.ESN(target="y", inputs=list(z))

    def measure(method):
        return timed(lambda: pfi.stzfi(z, esn, method=method, surrogates=0), 5), len(plan(method, len(z), 10)[0]) - 1

    measure("zero")
    zero, base = measure("zero")
    for method in ("conditional", "shapley", "permute", "shuffle"):
        seconds, replays = measure(method)
        work = f'`method="{method}"`, {z.sizes["time"]} months, 3 inputs'
        note = f"{replays / base:.1f}× the replays in {seconds.seconds / zero.seconds:.1f}× the time"
        yield Row(work, seconds, '`"zero"`', zero, f"at least {base / replays:.2g}×", note)


if __name__ == "__main__":
    for text in tables(int(sys.argv[1]) if sys.argv[1:] else 2 if QUICK else 100):
        print(text, flush=True)
