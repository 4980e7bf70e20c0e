"""The figures and the page that a study writes, read as HTML and opened in a browser."""

import base64
import re
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from bs4 import BeautifulSoup
from playwright.sync_api import sync_playwright

import pangeo_fi as pfi
from pangeo_fi.study.report.page import write_report
from pangeo_fi.study.report.summary import summary
from pangeo_fi.study.store.groups import dataset
from tests.study.studies import NETWORK, run, simulated, write

pytestmark = pytest.mark.slow

TITLE = "<script>document.title = 'run'</script> & {{ 7 * 7 }} 火山"
ODD = r"<img src=x onerror=alert(1)>$\oops{"
ENTRIES = {
    "importance": ["zero", "conditional", "modes", "odd"],
    "tune": ["a"],
    "cross_validate": ["a"],
    "hold_out": ["a"],
    "forecast": ["a"],
    "pathway": ["a"],
}
STUDY = f"""
[data]
simulate = "e3sm"
options = {{ members = 2, months = 48, start = "1990-01", grid = [4, 6] }}
rename = {{ LWTUP = '{ODD}' }}
[counterfactual]
simulate = "e3sm"
options = {{ members = 2, months = 48, start = "1990-01", grid = [4, 6], eruption_size = 0 }}
rename = {{ LWTUP = '{ODD}' }}
[[importance]]
name = "zero"
surrogates = 19
maps = true
regions = {{ '{ODD}' = {{ lat = [0, 90] }} }}
{NETWORK}
[[importance]]
name = "conditional"
method = "conditional"
surrogates = 0
{NETWORK}
[[importance]]
name = "modes"
by = "mode"
surrogates = 0
{NETWORK}
[[importance]]
name = "odd"
surrogates = 0
{NETWORK.replace('"T050"', f"'{ODD}'")}
[[tune]]
name = "a"
train_until = "1992-12"
grid = {{ ridge = [1, 5] }}
{NETWORK}
[[cross_validate]]
name = "a"
train_until = ["1991-12", "1992-12"]
{NETWORK}
[[hold_out]]
name = "a"
{NETWORK}
[[forecast]]
name = "a"
{NETWORK}
[[pathway]]
name = "a"
surrogates = 0
{NETWORK}
"""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    plt.close("all")
    tree = run(write(folder, STUDY, top=f'output = "out.zarr"\nevent = "1991-06"\ntitle = "{TITLE}"\n'))
    assert not plt.get_fignums()
    return tree, folder / "out_report"


def read(folder):
    return BeautifulSoup((folder / "report.html").read_text(encoding="utf-8"), "html.parser")


def rows(table):
    return [[" ".join(cell.text.split()) for cell in row("td")] for row in table("tr")[1:]]


def test_findings_come_first_and_are_those_of_the_summary(study):
    tree, folder = study
    page = read(folder)
    headings = ["Findings", "Figures", "Skill", "Methods", "Terms", "What was read", "What was left out", "Settings"]
    assert [heading.text for heading in page("h2")] == headings
    assert sorted(item.text for item in page("li")) == sorted(s for lines in summary(tree).values() for s in lines)
    assert "simulated" in page.select_one("header .origin").text
    assert all(page.find(id=link["href"][1:]) for link in page("a"))


def test_every_figure_is_a_file_and_is_inside_the_page(study):
    _, folder = study
    shown = {figure.code.text: figure.img["src"] for figure in read(folder)("figure")}
    found = {name: study[0][f"importance/{name}/findings"].dataset for name in ("zero", "conditional", "odd")}
    linked = [name for name, own in found.items() if (own.informative & ~own.own_past).any()]
    assert set(shown) == {path.name for path in folder.glob("*.png")}
    assert {name.removesuffix(".png") for name in shown} == {
        *(f"{kind}-{name}" for kind, names in ENTRIES.items() for name in names),
        *(f"importance-zero-{word}" for word in ("methods", "by-lat", "by-region", "map")),
        *(f"importance-{name}-gain" for name in linked),
        *(f"importance-{name}-by-lat" for name in ("conditional", "odd")),
        *(f"fields-{word}" for word in ("global-means", "zonal-means", "eofs", "variance")),
    }
    for name, source in shown.items():
        assert base64.b64decode(source.removeprefix("data:image/png;base64,")) == (folder / name).read_bytes()


def test_the_skill_table_scores_the_test_period(study):
    tree, folder = study
    (row,) = (row for row in rows(read(folder).find(id="errors")) if "the times after 1992-12" in row[1])
    tested = tree["cross_validate/a"].dataset.sel(split="1992-12", time=slice("1993", None))
    expected = [tested[f"rmse{name}"].mean().item() for name in ("", "_persistence", "_climatology", "_replicate")]
    assert list(map(float, row[2:])) == pytest.approx(expected, rel=6e-3)


def definitions(listing):
    return {term.text: meaning for term, meaning in zip(listing("dt"), listing("dd"), strict=True)}


def test_a_row_says_so_where_the_forecaster_loses_to_persistence(study, tmp_path):
    tree = study[0].copy()
    del tree["fields"]
    tree.attrs["entries"] = ["cross_validate/a"]
    node = tree["cross_validate/a"]
    node["rmse"] = node["rmse_persistence"] * xr.DataArray([1.1, 0.9], dims="split")
    write_report(tree, tmp_path)
    assert ["Loses to persistence" in row[1] for row in rows(read(tmp_path).find(id="errors"))] == [True, False]


def test_a_variable_is_spelt_out_with_its_period_grid_and_holes(tmp_path):
    fields = simulated(None).isel(lon=[1, 2, 3]).load()
    fields["AOD"][:, 0] = np.nan  # from 90°S to 45°S, which leaves 85.4% of the sphere
    fields["T050"][5, 0, 0] = np.nan
    fields.to_netcdf(tmp_path / "run.nc")
    entry = f'[[importance]]\nname = "a"\nsurrogates = 0\n{NETWORK}'
    run(write(tmp_path, '[data]\npath = "run.nc"', entry, top='output = "out.zarr"'))

    page = read(tmp_path / "out_report")
    assert f"T050: {fields.T050.long_name}" in page.find(id="names").text
    described = {one.find_previous("h3").text: definitions(one) for one in page.select("dl.variable")}
    aerosol, temperature = ({term: one.text for term, one in described[name].items()} for name in ("AOD", "T050"))
    assert temperature["Units"] == "K"
    assert temperature["Period"] == "1990-01 to 1993-12, monthly, 48 times"
    assert temperature["Grid"] == "4 × 3 cells, with centres from 67.5°S to 67.5°N, and from 90°E east to 150°W"
    assert "The worst time has 95.1%" in temperature["Holes"]
    assert (aerosol["Area with values"], aerosol["Holes"]) == ("85.4% of the grid's", "none")


def test_every_setting_is_listed_with_its_default(study):
    tables = {table.summary.text: definitions(table.dl) for table in read(study[1]).select("details.settings")}
    zero = tables["[[importance]] zero"]
    assert set(zero) >= {*pfi.ESN.model_fields, "block", "method", "folds"}
    assert (zero["hidden"].code.text, zero["spectral_radius"].code.text) == ("8", str(pfi.ESN().spectral_radius))
    assert "reservoir" in zero["hidden"].span.text
    assert (tables["[anomalies]"]["standardize"].code.text, tables["[findings]"]["level"].code.text) == ("true", "0.05")


def test_the_methods_state_each_entrys_own_settings_and_cite_what_they_list(study):
    page = read(study[1])
    paragraphs = {one.find_previous("h3").text: one.text for one in page.select("p.copy")}
    zero, conditional = paragraphs["Importance: zero"], paragraphs["Importance: conditional"]
    assert "2 reservoirs of 8 units forecast T050 from AOD and T050, 1 time step ahead" in zero
    assert "set to zero" in zero
    assert "set to zero" not in conditional
    assert "1991-12 and 1992-12" in paragraphs["Cross-validation: a"]
    cited = set(re.findall(r"(\w+)(?: et al\.| and \w+), (\d{4})", " ".join(paragraphs.values())))
    *listed, _ = (re.match(r"(\w+).*?(\d{4}|$)", one.text).groups() for one in page.select(".reference"))
    assert cited == set(listed) == {("Candès", "2018"), ("Goode", "2024"), ("McDermott", "2019"), ("Ries", "2025")}


@pytest.fixture(scope="module")
def phone(need):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    need(chromium, "the report is opened in Chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        yield browser.new_page(viewport={"width": 360, "height": 700})


def test_in_a_browser_it_loads_whole_and_users_text_stays_text(study, phone, tmp_path):
    alone = Path(shutil.copy(study[1] / "report.html", tmp_path))
    phone.goto(alone.as_uri())
    assert phone.title() == TITLE
    assert ODD in phone.text_content("body")
    assert phone.evaluate("document.scripts.length") == 0
    assert phone.evaluate("document.documentElement.scrollWidth") == 360
    widths = phone.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == len(list(study[1].glob("*.png")))
    assert min(widths) > 500


def test_its_links_stay_in_the_page_when_shown_as_jupyterlab_shows_it(study, phone, tmp_path):
    """JupyterLab points the page's <base> at the file on its server, and puts the page in a frame as a blob."""
    (tmp_path / "lab.html").write_text("<iframe sandbox='allow-same-origin' width=340 height=600></iframe>")
    phone.goto((tmp_path / "lab.html").as_uri())
    show = """html => {
        const page = new DOMParser().parseFromString(html, "text/html");
        if (!page.querySelector("base")) page.head.prepend(page.createElement("base"));
        const base = page.querySelector("base");
        base.href = location.href;
        const blob = new Blob([page.documentElement.innerHTML], {type: "text/html"});
        document.querySelector("iframe").src = URL.createObjectURL(blob);
    }"""
    phone.evaluate(show, (study[1] / "report.html").read_text(encoding="utf-8"))
    link = phone.frame_locator("iframe").get_by_role("link", name="Settings")
    assert re.fullmatch("blob:.*#settings", link.evaluate("link => link.href"))


def test_models_taken_one_at_a_time_are_compared_and_what_was_left_out_is_listed(tmp_path):
    stores = []
    for model, names in {"a/../b": ["AOD", "T050"], "A/../B ": ["AOD", "T050"], "<i>C": ["T050"]}.items():
        stores.append({"zstore": str(tmp_path / f"{len(stores)}.zarr"), "source_id": f"{model}{'x' * 40}{len(stores)}"})
        simulated(None, seed=len(stores))[names].to_zarr(stores[-1]["zstore"], zarr_format=2)
    pfi.write_catalog(stores, tmp_path / "catalog.json")
    entry = f'[[importance]]\nname = "a"\nsurrogates = 0\n{NETWORK}'
    tree = run(write(tmp_path, '[data]\ncatalog = "catalog.json"\neach = "source_id"', entry))
    folder = write_report(tree, tmp_path / "report", formats=["pdf"]).parent

    page, files = read(folder), [path.name for path in folder.iterdir()]
    assert all(re.fullmatch(r"[\w-]{1,100}\.(png|pdf|html)", name) for name in files)
    assert len(page("img")) == len({name.lower() for name in files if name.endswith(".pdf")}) >= 2 + 2 * (2 + 4)
    counted, compared = (caption.text for caption in page("figcaption")[:2])
    assert counted.startswith("How many models")
    assert compared.startswith("Each model")
    assert next(iter(summary(tree))) == "importance/a"
    assert summary(tree)["importance/a"] == pfi.statements(
        pfi.agreement({path: dataset(tree[f"{path}/findings"]) for path in tree.attrs["entries"]})
    )
    sources, left_out = page.find(id="sources"), page.find(id="omissions")
    assert sorted(row[:2] for row in rows(sources)) == [[store["zstore"], "AOD, T050"] for store in stores[:2]]
    ((what, why),) = rows(left_out)
    assert "<i>C" in what
    assert "AOD" in why
