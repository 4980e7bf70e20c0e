"""Results that earlier releases stored open whole, and are still of use. See `stored/write.py`."""

import json
import shutil
from pathlib import Path

import pytest
import xarray as xr

import pangeo_fi as pfi
from pangeo_fi.study.store.store import FORMAT_VERSION
from tests.study.stored.write import contents
from tests.study.studies import ENTRY, command, run, write


@pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(Path(__file__).parent / f"stored/format_{request.param}.tar.xz", folder, filter="data")
    return folder


@pytest.mark.slow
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
@pytest.mark.slow
def test_the_report_is_drawn_from_the_store_alone(stored, study):
    assert command("plot", stored / f"{study}.zarr").exit_code == 0
    for path in pfi.open_result(stored / f"{study}.zarr").attrs["entries"]:
        assert list(stored.glob(f"{study}_report/{path.replace('/', '-')}*.png"))


@pytest.mark.slow
def test_a_study_adds_to_an_old_store_and_a_save_replaces_an_old_result(stored, tmp_path):
    shutil.copytree(stored / "importance.zarr", tmp_path / "out.zarr")
    before = pfi.open_result(tmp_path / "out.zarr", "importance/all")
    data = 'data = { simulate = "e3sm", options = { members = 1, months = 48, grid = [4, 6] } }'
    assert set(run(write(tmp_path, data, ENTRY))["importance"].children) == {"a", "all"}
    xr.testing.assert_identical(pfi.open_result(tmp_path / "out.zarr", "importance/all"), before)
    run(tmp_path / "study.toml", prune=True)
    assert {path.name for path in (tmp_path / "out.zarr").iterdir()} == {"zarr.json", "importance", "fields"}

    shutil.copytree(stored / "model.zarr", tmp_path / "model.zarr")
    pfi.save(xr.Dataset({"a": 1}), tmp_path / "model.zarr", overwrite=True)
    assert {path.name for path in (tmp_path / "model.zarr").iterdir()} == {"zarr.json", "a"}
