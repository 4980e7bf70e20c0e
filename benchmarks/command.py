"""The command line: how soon it answers, and what a study costs over the same calls in a script."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pangeo_fi as pfi
from benchmarks.measure import Measure, Row, timed

STUDY = """
output = "out.zarr"
{report}
[data]
path = "fields.nc"
[[importance]]
name = "stratosphere"
target = "T050"
inputs = ["AOD", "T050"]
"""
SCRIPT = """
import pangeo_fi as pfi
z = pfi.Reductions(pfi.anomalies(pfi.open_fields("fields.nc")))
esn = pfi.ESN(target="T050", inputs=["AOD", "T050"])
result = pfi.stzfi(z, esn)
found = pfi.findings(result)
print(pfi.statements(found))
result.to_zarr("out.zarr")
"""
FIGURES = """
means, eofs = {n: z.overview(n) for n in esn.inputs}, {n: z.eofs(n, esn) for n in esn.inputs}
figures = [pfi.plot.importance(result, findings=found), pfi.plot.importance_by_lat(result)]
figures += [pfi.plot.global_means(means), pfi.plot.zonal_means(means)]
figures += [pfi.plot.eofs(eofs, modes=3), pfi.plot.variance_explained(eofs)]
for number, figure in enumerate(figures):
    figure.savefig(f"{number}.png", dpi=150)
"""


def run() -> Iterator[Row]:
    program = str(Path(sys.executable).with_name("pangeo-fi"))
    with tempfile.TemporaryDirectory() as folder:

        def process(*words: str, fresh: tuple[str, ...] = ("out.zarr", "out_report"), repeats: int = 7) -> Measure:
            def once() -> None:
                for name in fresh:
                    shutil.rmtree(Path(folder, name), ignore_errors=True)
                subprocess.run(words, cwd=folder, check=True, capture_output=True)

            return timed(once, repeats)

        xarray = process(sys.executable, "-c", "import xarray")
        yield Row("`pangeo-fi --help`", process(program, "--help"), "`import xarray`", xarray, "2×")
        yield Row(
            "`import pangeo_fi`", process(sys.executable, "-c", "import pangeo_fi"), "`import xarray`", xarray, "0.77×"
        )

        pfi.simulate_e3sm(None, 120)[["AOD", "T050"]].to_netcdf(Path(folder, "fields.nc"))
        for work, report, script in [
            ("no report", "report = false", SCRIPT),
            ("with its six figures and report", "", SCRIPT + FIGURES),
        ]:
            Path(folder, "study.toml").write_text(STUDY.format(report=report))
            theirs = process(sys.executable, "-c", script)
            ours = process(program, "run", "study.toml")
            yield Row(f"`pangeo-fi run`, 120 × 24 × 48, {work}", ours, "the same calls in a script", theirs, "0.67×")
        yield Row("The same study, already done", process(program, "run", "study.toml", fresh=()))
        yield Row("`pangeo-fi check` of it", process(program, "check", "study.toml"))
        yield Row("`pangeo-fi demo`", process(program, "demo", fresh=("pangeo-fi-demo",), repeats=1), goal="under 60 s")
