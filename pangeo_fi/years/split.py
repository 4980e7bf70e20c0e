"""Dividing runs into training, validation and test sets that share no model."""

import numpy as np

from pangeo_fi.data.cf.labels import EXPERIMENT
from pangeo_fi.errors import InputError, unknown
from pangeo_fi.years.pooling.pool import Pool
from pangeo_fi.years.settings import YearNetwork


def groups(pool: Pool, marks: np.ndarray) -> np.ndarray:
    """The name of the group that each run is held out with: its model or, if there is only one, its member.

    `marks(run, year)` is a number that tells one field from another, and NaN where there is none. Runs that share much
    of their history, such as two scenarios that branch from one run, are one group whatever they are called.
    """
    present = np.isfinite(marks)
    names = pool.models
    if len(set(names[present.any(axis=1)])) < 2:
        names = pool.names(EXPERIMENT)
    for run in range(len(names)):
        same, both = (marks[:run] == marks[run]).sum(axis=1), (present[:run] & present[run]).sum(axis=1)
        for twin in np.flatnonzero((same >= 5) & (same > both / 4)):
            names[names == names[run]] = names[twin]
    return names


def roles(pool: Pool, names: np.ndarray, used: np.ndarray, network: YearNetwork) -> np.ndarray:
    """ "train", "validation" or "test" for each of the `used` runs, whose groups are `names`, and "" for the others."""
    free = np.random.default_rng(network.seed).permutation(np.unique(names[used])).tolist()
    role = np.where(used, "train", "").astype("U10")
    asked, count = {"test": network.test, "validation": network.validation}, len(free)
    for kind, wanted in sorted(asked.items(), key=lambda item: not isinstance(item[1], tuple)):
        if isinstance(wanted, tuple):
            chosen = list(dict.fromkeys(group for name in wanted for group in _called(pool, names, used, name)))
            if twice := [name for name in chosen if name not in free]:
                raise InputError(f"{twice[0]} is among both the test and the validation models. Name it once.")
        else:
            number = max(round(wanted * count), wanted > 0)
            chosen = free[: min(number, len(free) - 1) if kind == "validation" else number]
        free = [name for name in free if name not in chosen]
        role[used & np.isin(names, chosen)] = kind
        if not free:
            raise InputError(
                f"With {kind}={wanted}, no model is left to train on: whole models are held out, and the data have "
                f"{count}. Add models, or hold out fewer."
            )
    if len(network.candidates) > 1 and "validation" not in role:
        raise InputError(
            "Choosing among several `modes` or `ridge` needs validation models, and there are none. Give one value of "
            "each, or at least two models and a `validation` above 0."
        )
    return role


def _called(pool: Pool, names: np.ndarray, used: np.ndarray, name: str) -> list[str]:
    aliases = pool.models, pool.names(EXPERIMENT)
    if not (found := names[used & ((aliases[0] == name) | (aliases[1] == name))].tolist()):
        raise unknown("model", name, set(names[used].tolist()))
    return found
