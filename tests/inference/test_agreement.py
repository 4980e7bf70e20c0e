"""Counting the models that have a finding."""

import numpy as np
import pytest
import xarray as xr

import pangeo_fi as pfi
from tests.inference import worlds


@pytest.fixture(scope="module")
def found():
    """Five models of two members. One has no link and one the opposite sign. One lacks a member, and one both."""
    weather = worlds.Weather(0, 120, series=True)
    models = []
    for size in (1, 1, -1, 0, 1):
        members = [weather.dataset(worlds.coupled(weather, size)) for _ in range(2)]
        models.append(xr.concat(members, "member"))
    fields = xr.concat(models, "source_id").assign_coords(source_id=list("ABCDE"), member=[1, 2])
    for values in fields.values():
        values[1, 0] = values[4] = np.nan
    return worlds.found_in(fields)


def test_absent_members_and_models_are_left_out(found):
    assert found.members.values.tolist() == [2, 1, 2, 2, 0]
    counts = pfi.agreement(found).sel(feature="X")
    assert (counts.models, counts.informative, counts.positive, counts.negative) == (4, 3, 2, 1)
    np.testing.assert_array_equal(counts.significant, found.significant.sel(feature="X").sum("source_id"))


def test_many_models_get_one_sentence(found):
    (line,) = [line for line in pfi.statements(found) if "informs" in line]
    assert line.startswith("X informs Y in 3 of 4 models. After X rises, Y falls in 1 and rises in 2.")


def test_models_may_come_apart_with_their_own_calendars_and_periods(found):
    apart = {name: found.sel(source_id=name) for name in "ABCD"}
    apart["B"] = apart["B"].convert_calendar("noleap").isel(time=slice(12, None))
    counts, together = pfi.agreement(apart), pfi.agreement(found)
    np.testing.assert_array_equal(counts.informative, together.informative)
    np.testing.assert_array_equal(counts.significant[:, 12:], together.significant[:, 12:])


def test_findings_of_one_model_have_nothing_to_count(found):
    with pytest.raises(pfi.InputError, match="dimension of the models"):
        pfi.agreement(found.sel(source_id="A"))
