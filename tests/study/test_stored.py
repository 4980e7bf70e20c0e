"""Results that earlier releases stored open whole, and are still of use. See `stored/write.py`."""

import json
import shutil
from pathlib import Path

import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.study.store.store import FORMAT_VERSION
from tests.study.stored.write import contents
from tests.study.studies import command


@pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(Path(__file__).parent / f"stored/format_{request.param}.tar.xz", folder, filter="data")
    return folder


def test_every_variable_is_as_it_was_written(stored):
    listing = json.loads((stored / "contents.json").read_text())
    assert len(listing) == 7
    for name, variables in listing.items():
        assert contents(pfi.open_result(stored / name)) == variables
        assert contents(xr.open_datatree(stored / name, engine="zarr")) == variables


def test_stored_models_give_what_they_gave(stored):
    z, model, forecast, annual, predicted = (
        pfi.open_result(stored / f"{name}.zarr") for name in ("anomalies", "model", "forecast", "annual", "predicted")
    )
    xr.testing.assert_allclose(pfi.forecast(model, z), forecast, atol=1e-6)
    net = pfi.open_result(stored / "years.zarr", "years/all")
    xr.testing.assert_allclose(pfi.predict_years(net, annual).variable, predicted["years"].variable, atol=1e-3)
    assert pfi.best(pfi.open_result(stored / "importance.zarr", "tune/search")).ridge in (0.5, 5)


@pytest.mark.parametrize("study", ["importance", "years"])
def test_the_report_is_drawn_from_the_store_alone(stored, study):
    assert command("plot", stored / f"{study}.zarr").exit_code == 0
    for path in pfi.open_result(stored / f"{study}.zarr").attrs["entries"]:
        assert list(stored.glob(f"{study}_report/{path.replace('/', '-')}*.png"))
