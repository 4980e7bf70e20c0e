import intake
import pytest

import pangeo_fi as pfi

BOTH = {"experiment_id": ["historical", "ssp585"], "table_id": "Amon"}


@pytest.fixture(scope="module")
def public(data):
    return intake.open_esm_datastore(str(data / "catalogs/pangeo-gcp-subset.json"))


@pytest.fixture
def catalog(tmp_path):
    """A catalog from lines of: model, experiment, member, table, variable, grid and version."""

    def make(*lines):
        rows = [f"{','.join(line.split())},{'/'.join(line.split())}" for line in lines]
        header = "source_id,experiment_id,member_id,table_id,variable_id,grid_label,version,zstore"
        (tmp_path / "rows.csv").write_text("\n".join([header, *rows]))
        return pfi.open_catalog(tmp_path / "rows.csv")

    return make


def test_the_39_models_and_288_runs_that_have_all_four(public):
    chosen = pfi.selection(public, ["tas", "pr"], **BOTH)
    kept = chosen.kept
    assert (kept["source_id"].nunique(), len(kept.groupby(["source_id", "member_id"])), len(kept)) == (39, 288, 4 * 288)
    theirs = public.search(variable_id=["tas", "pr"], require_all_on=["source_id", "member_id"], **BOTH)
    assert {*kept["zstore"]} == {*theirs.df["zstore"]}
    assert len(chosen.left_out) == 1818 - 4 * 288
    assert chosen.by_model.loc["CESM2"].tolist() == [3, 8, "gn", "no ssp585 (8)"]
    assert "Kept 39 of 59 models, 288 of 622 members" in chosen._repr_html_()


def test_each_model_is_on_one_grid(public):
    chosen = pfi.selection(public, "tos", experiment_id="historical", table_id="Omon")
    assert chosen.kept.groupby("source_id")["grid_label"].nunique().max() == 1
    assert "another grid was chosen" in {*chosen.left_out["reason"]}


def test_a_limit_keeps_the_first_members_of_one_physics(public):
    kept = pfi.selection(public, "tas", source_id="CanESM5", max_members=11, **BOTH).kept
    assert kept["member_id"].unique().tolist() == [f"r{n}i1p1f1" for n in range(1, 12)]


def test_the_grid_with_most_complete_runs_and_the_newest_version(catalog):
    cat = catalog(
        *(f"A historical {member} Amon tas gn 1" for member in ("r1", "r2", "r3", "r4", "r5")),
        "A ssp585 r1 Amon tas gn 1",
        *(f"A {e} {member} Amon tas gr v9" for e in ("historical", "ssp585") for member in ("r1", "r2")),
        "A ssp585 r2 Amon tas gr v10",
    )
    chosen = pfi.selection(cat, "tas", **BOTH)
    assert chosen.kept[["member_id", "grid_label", "version"]].to_numpy().tolist() == [
        *[["r1", "gr", "v9"]] * 2,
        ["r2", "gr", "v9"],
        ["r2", "gr", "v10"],
    ]
    assert "a newer version was chosen" in {*chosen.left_out["reason"]}


def test_a_splice_never_changes_grid(catalog):
    cat = catalog("A historical r1 Amon tas gn 1", "A ssp585 r1 Amon tas gr 1")
    with pytest.raises(pfi.InputError, match=r"No run is complete.*no ssp585"):
        pfi.load(cat, "tas", **BOTH)


def test_pairs(catalog):
    runs = ["historical r1", "historical r2", "historical r3", "ssp126 r1", "ssp585 r1", "ssp585 r2"]
    cat = catalog(*(f"A {run} Amon tas gn 1" for run in runs))
    every = ["historical", "ssp126", "ssp585"]
    assert {*pfi.selection(cat, "tas", experiment_id=every).kept["member_id"]} == {"r1"}
    assert {*pfi.selection(cat, "tas", experiment_id=every, paired=False).kept["member_id"]} == {"r1", "r2"}
    assert len(pfi.selection(cat, "tas", experiment_id=every, paired=False, splice=False).kept) == 6


def test_the_papers_names_find_their_tables(catalog):
    held = [
        "Emon od550aerso",
        "AERmon od550aer",
        "Amon ta",
        "day ta",
        "Amon tas",
        "day tas",
        "Amon rlut",
        "Amon rsdscs",
    ]
    cat = catalog(*(f"A historical r1 {variable} gn 1" for variable in held))
    for query in ({}, {"table_id": "Amon"}):
        kept = pfi.selection(cat, ["AOD", "T050", "T2M", "LWTUP", "SWGDNCLR"], **query).kept
        assert dict(zip(kept["name"], kept["table_id"] + " " + kept["variable_id"], strict=True)) == {
            "AOD": "Emon od550aerso",
            "T050": "Amon ta",
            "T2M": "Amon tas",
            "LWTUP": "Amon rlut",
            "SWGDNCLR": "Amon rsdscs",
        }
    assert pfi.selection(cat, "T2M", table_id="day").kept["table_id"].tolist() == ["day"]
    with pytest.raises(pfi.InputError, match="tas comes with more than one table_id: Amon, day"):
        pfi.selection(cat, "tas")


@pytest.mark.parametrize(
    ("variables", "query", "message"),
    [
        ("tass", {}, "no variable 'tass'. Did you mean 'tas'"),
        ("AOD", {}, "holds AOD .also sought as od550aerso"),
        ("tas", {"experiment_id": ["historical", "ssp858"]}, "no experiment_id 'ssp858'. Did you mean 'ssp585'"),
        ("tas", {"experiment": "historical"}, "Did you mean 'experiment_id'"),
        ("tas", {"max_member": 3}, "Did you mean 'max_members'"),
        ("tas", {"table_id": "amon"}, "Did you mean 'Amon'"),
        ("tas", {"table_id": "Omon"}, "Nothing in the rows with table_id='Omon' holds tas"),
        ("tas", {"source_id": "BCC-ESM1", **BOTH}, "source_id='BCC-ESM1'.*no experiment_id 'ssp585'.*historical"),
        ("tas", {"source_id": "*ESM"}, "regular expression"),
        ("tas", {"max_members": 0}, "from 1 up"),
        ([], {}, "at least one variable"),
    ],
)
def test_a_query_that_matches_nothing_gives_the_nearest_values(public, variables, query, message):
    with pytest.raises(pfi.InputError, match=message):
        pfi.selection(public, variables, **query)


def test_a_catalogs_text_stays_text_in_a_notebook(catalog):
    assert "<b>" not in pfi.selection(catalog("<b> historical r1 Amon tas gn 1"), "tas")._repr_html_()
