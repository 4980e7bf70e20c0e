import pytest


@pytest.fixture(autouse=True)
def own_catalogs(tmp_path, monkeypatch):
    """The folder of the user's own catalogs, with a copy of cmip6 that has no rows: the public one is never asked."""
    folder = tmp_path / "own"
    folder.mkdir()
    (folder / "cmip6.json").write_text(
        '{"esmcat_version": "0.1.0", "attributes": [{"column_name": "source_id"}], "catalog_dict": [],'
        ' "assets": {"column_name": "zstore", "format": "zarr"}}'
    )
    monkeypatch.setenv("PANGEO_FI_CATALOGS", str(folder))
    return folder
