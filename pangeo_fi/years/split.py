"""Dividing runs into training, validation and test sets that share no model."""

import numpy as np

from pangeo_fi.data.cf.labels import EXPERIMENT
from pangeo_fi.errors import InputError, unknown
from pangeo_fi.years.pooling.labels import RunsAndYears
from pangeo_fi.years.settings import YearNetwork

_FEWEST_EQUAL_YEARS = 5


def group_runs(axes: RunsAndYears, fingerprints: np.ndarray) -> np.ndarray:
    """The name of the group that each run is held out with: its model or, if there is only one, its member.

    `fingerprints(run, year)` is a number that tells one field from another, and NaN where there is none. Runs that
    share much of their history, such as two scenarios that branch from one run, are one group whatever they are called.
    """
    present = np.isfinite(fingerprints)
    groups = axes.models
    if len(set(groups[present.any(axis=1)])) < 2:
        groups = axes.names(EXPERIMENT)
    for run in range(len(groups)):
        equal_years = (fingerprints[:run] == fingerprints[run]).sum(axis=1)
        common_years = (present[:run] & present[run]).sum(axis=1)
        is_twin = (equal_years >= _FEWEST_EQUAL_YEARS) & (equal_years > common_years / 4)
        for twin in np.flatnonzero(is_twin):
            groups[groups == groups[run]] = groups[twin]
    return groups


def assign_roles(axes: RunsAndYears, groups: np.ndarray, has_data: np.ndarray, network: YearNetwork) -> np.ndarray:
    """The set of each run, "train", "validation" or "test", and "" for a run with no data."""
    free = np.random.default_rng(network.seed).permutation(np.unique(groups[has_data])).tolist()
    group_count = len(free)
    roles = np.where(has_data, "train", "").astype("U10")

    asked = {"test": network.test, "validation": network.validation}
    named_first = sorted(asked, key=lambda role: not isinstance(asked[role], tuple))
    for role in named_first:
        wanted = asked[role]
        if isinstance(wanted, tuple):
            chosen = _named_groups(axes, groups, has_data, wanted)
        else:
            count = max(round(wanted * group_count), 1) if wanted else 0
            if role == "validation":  # it gives way, where a test that was asked for does not
                count = min(count, len(free) - 1)
            chosen = free[:count]
        for group in chosen:
            if group not in free:
                raise InputError(f"{group} is among both the test and the validation models. Name it once.")
            free.remove(group)
        if not free:
            raise InputError(
                f"With {role}={wanted}, no model is left to train on: whole models are held out, and the data have "
                f"{group_count}. Add models, or hold out fewer."
            )
        roles[has_data & np.isin(groups, chosen)] = role

    if len(network.candidates) > 1 and "validation" not in roles:
        raise InputError(
            "Choosing among several `modes` or `ridge` needs validation models, and there are none. Give one value of "
            "each, or at least two models and a `validation` above 0."
        )
    return roles


def _named_groups(axes: RunsAndYears, groups: np.ndarray, has_data: np.ndarray, names: tuple[str, ...]) -> list[str]:
    """The groups of the runs that `names` call by their model or by their member."""
    models = axes.models
    members = axes.names(EXPERIMENT)
    chosen = []
    for name in names:
        is_named = has_data & ((models == name) | (members == name))
        if not is_named.any():
            raise unknown("model", name, set(groups[has_data].tolist()))
        chosen += groups[is_named].tolist()
    return list(dict.fromkeys(chosen))
