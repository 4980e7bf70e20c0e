"""The tasks behind the response of one ensemble: common EOFs, one fit for all members, and each member's response."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import dask
import numpy as np
import xarray as xr
from dask.delayed import Delayed

from pangeo_fi.importance.response import autoregression, reference, rollout
from pangeo_fi.importance.response.autoregression import Member, System
from pangeo_fi.importance.response.common_eofs import Patterns, merged, scores_on
from pangeo_fi.importance.response.ordering import follows
from pangeo_fi.importance.scores import RunScores

_MERGED_AT_ONCE = 4

type _Eofs = Mapping[str, Patterns]


class Question(NamedTuple):
    """What is asked of every ensemble. It holds no field, so it can go to the cluster."""

    target: str
    input: str
    others: tuple[str, ...]
    modes: Mapping[str, int]
    lags: np.ndarray
    cycle: np.ndarray
    """The terms of the mean and the annual cycle, over (time, term)."""
    trend: np.ndarray
    find_reference: bool
    """Whether events are left out of the state that counts as no anomaly."""
    at_once: Mapping[str, bool]
    """Whether a variable responds within the time step. For those that are not named, the data decide."""
    seed: int


class _EnsembleFit(NamedTuple):
    system: System
    at_once: list[bool]


class _Prepared(NamedTuple):
    member: Member
    has_cells: np.ndarray
    """For the whole area and each region."""


def lazy_response(question: Question, runs: Sequence[Delayed]) -> Delayed:
    """From the lazy `RunScores` of the members: a Dataset for each or None if it is absent, and the target's EOFs."""
    shared = dask.delayed(question, traverse=False)
    parts = [dask.delayed(_patterns)(run) for run in runs]
    while len(parts) > 1:
        parts = [dask.delayed(_merged)(*batch) for batch in itertools.batched(parts, _MERGED_AT_ONCE, strict=False)]
    eofs = dask.delayed(_leading)(shared, parts[0])

    members = [dask.delayed(_prepare)(shared, eofs, run) for run in runs]
    fit = dask.delayed(_fit)(shared, *members)
    responses = [dask.delayed(_respond)(fit, member) for member in members]
    return dask.delayed(_gather)(shared, eofs, *responses)


def _patterns(run: RunScores | None) -> _Eofs | None:
    if run is None:
        return None
    return {name: Patterns.of(scores) for name, scores in run.items()}


def _merged(*parts: _Eofs | None) -> _Eofs | None:
    present = [part for part in parts if part is not None]
    if not present:
        return None
    return {name: merged([part[name] for part in present]) for name in present[0]}


def _leading(question: Question, eofs: _Eofs | None) -> _Eofs | None:
    if eofs is None:
        return None
    return {
        name: own._replace(loadings=own.loadings[: question.modes[name]]).normalized() for name, own in eofs.items()
    }


def _prepare(question: Question, eofs: _Eofs, run: RunScores | None) -> _Prepared | None:
    if run is None:
        return None
    scores = {name: scores_on(eofs[name], run[name]) for name in run}

    forcing = scores[question.input]
    ordinary = np.ones(len(forcing), bool)
    if question.find_reference:
        ordinary = reference.ordinary_times(forcing, question.cycle)
        forcing = reference.departures(forcing, question.cycle, ordinary)

    sums = run[question.target].statistics["means"]
    weight = sums["weight"].values
    means = sums["cross"].values[..., -1] / np.where(weight > 0, weight, np.inf)
    member = Member(
        input=forcing,
        in_event=~ordinary,
        others=[scores[name] for name in question.others],
        target=scores[question.target],
        means=means,
    )
    return _Prepared(member, weight.any(0))


def _fit(question: Question, *prepared: _Prepared | None) -> _EnsembleFit | None:
    members = [one.member for one in prepared if one is not None]
    if not members:
        return None
    at_once = []
    for number, name in enumerate([*question.others, question.target]):
        if name in question.at_once:
            at_once.append(question.at_once[name])
        else:
            own = [[*member.others, member.target][number] for member in members]
            at_once.append(follows(own, [member.input for member in members], question.cycle))
    system = autoregression.fit(members, question.cycle, question.trend, question.lags, at_once, question.seed)
    return _EnsembleFit(rollout.stable(system), at_once)


def _respond(fit: _EnsembleFit, prepared: _Prepared | None) -> xr.Dataset | None:
    if prepared is None:
        return None
    member, has_cells = prepared
    response = rollout.respond(fit.system, member.forcing)
    means = slice(-member.means.shape[1], None)
    modes = slice(means.start - member.target.shape[1], means.start)
    result = {
        "scores": (("time", "mode"), response.estimate[:, modes]),
        "half_width": (("time", "mode"), (response.upper - response.lower)[:, modes] / 2),
        "in_event": ("time", member.in_event),
        "within_step": ("responding", fit.at_once),
    }
    for name, values in zip(["response", "lower", "upper"], response, strict=True):
        result[name] = (("time", "area"), np.where(has_cells, values[:, means], np.nan))
    return xr.Dataset(result)


def _gather(
    question: Question, eofs: _Eofs | None, *responses: xr.Dataset | None
) -> tuple[Sequence[xr.Dataset | None], np.ndarray | None]:
    return responses, None if eofs is None else eofs[question.target].loadings
