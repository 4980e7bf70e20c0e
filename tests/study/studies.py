"""Small studies, and ways to see what running them did."""

import textwrap

import xarray as xr
from click.testing import CliRunner

import pangeo_fi as pfi
from pangeo_fi.cli.main import main
from pangeo_fi.study.store.groups import dataset

SMALL = {"modes": 3, "hidden": 8, "reservoirs": 2, "lags": 1}
NETWORK = 'target = "T050"\ninputs = ["AOD", "T050"]\n' + "".join(f"{k} = {v}\n" for k, v in SMALL.items())
ESN = pfi.ESN(target="T050", inputs=["AOD", "T050"], **SMALL)
ENTRY = f'[[importance]]\nname = "a"\nsurrogates = 3\n{NETWORK}'
MEMBERS = '[data]\npath = "runs/*.zarr"\nmembers = true\n'


def simulated(members=2, **options):
    return pfi.simulate_e3sm(members, 48, (4, 6), start="1990-01", **options)[["AOD", "LWTUP", "T050"]]


def write_run(path, member=1, **options):
    run = simulated(member, **options).sel(member=member, drop=True).compute().chunk(time=24)
    run.to_zarr(path, mode="w", zarr_format=2)


def write_runs(folder, members=2, **options):
    for member in range(1, members + 1):
        write_run(folder / f"r{member}.zarr", member, **options)


def write(folder, *parts, top='output = "out.zarr"\nreport = false\n', name="study.toml"):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text("\n".join([top, *map(textwrap.dedent, parts)]), encoding="utf-8")
    return folder / name


def run(path, **options):
    return pfi.run_study(path, progress=False, **options)


def command(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def stamps(folder, pattern="*"):
    """What tells each file from one that was written in its place."""
    files = (path for path in folder.rglob(pattern) if path.is_file() and not path.name.endswith(".partial"))
    return {path.relative_to(folder).as_posix(): (path.stat().st_mtime_ns, path.stat().st_ino) for path in files}


def assert_same(node, expected, **tolerance):
    """The same values and times. Labels of runs may differ, and a stored text has another dtype."""
    found = dataset(node) if isinstance(node, xr.DataTree) else node
    assert set(found.data_vars) == set(expected.data_vars)
    for name, values in expected.data_vars.items():
        xr.testing.assert_allclose(found[name].variable, values.variable, **{"rtol": 1e-7, "atol": 1e-9, **tolerance})
    if "time" in expected.dims:
        assert list(found["time"].values) == list(expected["time"].values)


def assert_same_study(found, expected):
    assert set(found.groups) == set(expected.groups)
    for node in expected.subtree:
        assert_same(found[node.path], dataset(node))
