"""The methods of importance: how well each tells a cause from a bystander, and its time against its replays.

`python -m benchmarks methods` gives the timings. `python -m benchmarks.methods [SEEDS]` gives the table of sizes.
"""

import sys
from collections.abc import Iterator

import numpy as np
import xarray as xr
from scipy.signal import lfilter

import pangeo_fi as pfi
from benchmarks.measure import QUICK, Row, timed
from pangeo_fi.importance.methods import plan
from tests.samples import field

METHODS = ("zero", "conditional", "shapley", "permute", "shuffle")
ESN = pfi.ESN(target="y", inputs=["cause", "bystander", "y"])


def world(seed, patterns, months=120):
    """`y` follows its cause a month later. The bystander is correlated with the cause at 0.9, and has no effect."""
    rng = np.random.default_rng(seed)
    shapes = rng.standard_normal((patterns, 24)) / np.sqrt(patterns)

    def weather():
        red = lfilter([0.8], [1, -0.6], rng.standard_normal((months + 1, patterns)), axis=0)
        return red @ shapes + 0.1 * rng.standard_normal((months + 1, 24))

    cause = weather()
    bystander = 0.9 * cause + np.sqrt(1 - 0.9**2) * weather()
    values = {"cause": cause[1:], "bystander": bystander[1:], "y": cause[:-1] + 0.5 * weather()[1:]}
    return pfi.anomalies(xr.Dataset({name: field(own.reshape(months, 4, 6)) for name, own in values.items()}))


def bystander_over_cause(worlds, **keywords):
    results = [pfi.stzfi(z, ESN, surrogates=0, repeats=3, **keywords) for z in worlds]
    cause, bystander, _ = np.mean([result.importance.mean("time") for result in results], axis=0)
    return bystander / cause


def table(seeds) -> Iterator[str]:
    yield "| Method | One pattern | With `folds=5` | 24 patterns | With `folds=5` |"
    yield "| --- | --- | --- | --- | --- |"
    kinds = [[pfi.Reductions(world(seed, patterns)) for seed in range(seeds)] for patterns in (1, 24)]
    for method in METHODS:
        shares = [bystander_over_cause(worlds, method=method, folds=folds) for worlds in kinds for folds in (None, 5)]
        yield f'| `"{method}"` | {" | ".join(f"{share:.0%}" for share in shares)} |'


def run() -> Iterator[Row]:
    """Few cells and many months, so that the replays take the time."""
    z = world(0, 24, months=120 if QUICK else 1200)

    def measure(method):
        return timed(lambda: pfi.stzfi(z, ESN, method=method, surrogates=0), 5), len(plan(method, len(z), 10)[0]) - 1

    measure("zero")
    zero, base = measure("zero")
    for method in METHODS[1:]:
        seconds, replays = measure(method)
        work = f'`method="{method}"`, {z.sizes["time"]} months, 3 inputs'
        note = f"{replays / base:.1f}× the replays in {seconds.seconds / zero.seconds:.1f}× the time"
        yield Row(work, seconds, '`"zero"`', zero, f"at least {base / replays:.2g}×", note)


if __name__ == "__main__":
    for text in table(int(sys.argv[1]) if sys.argv[1:] else 2 if QUICK else 20):
        print(text, flush=True)
