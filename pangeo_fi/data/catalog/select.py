"""Choosing, from a catalog's rows alone, the stores that make complete runs, and saying why the rest are left out."""

import html
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from pangeo_fi.data.catalog.descriptor import open_catalog
from pangeo_fi.data.catalog.names import resolve
from pangeo_fi.data.catalog.query import Columns, candidates
from pangeo_fi.data.cf.labels import past_of
from pangeo_fi.data.storage.locations import Location, Options
from pangeo_fi.errors import InputError

if TYPE_CHECKING:
    from intake_esm import esm_datastore


@dataclass(frozen=True, repr=False)
class Selection:
    """What a query keeps and leaves out. It shows as a table with one line for each model."""

    rows: pd.DataFrame
    """Every row that matched, with the `name` it answers to and the `reason`, if any, that it was left out."""
    columns: Columns
    timelines: list[tuple[str, ...]]
    """The experiments that follow each other in a run, such as ("historical", "ssp585")."""

    @property
    def kept(self) -> pd.DataFrame:
        """The rows that `load` opens."""
        return self.rows[self.rows["reason"] == ""].drop(columns=["reason", "choice"]).reset_index(drop=True)

    @property
    def left_out(self) -> pd.DataFrame:
        """The other rows, each with its `reason`."""
        return self.rows[self.rows["reason"] != ""].drop(columns="choice").reset_index(drop=True)

    @property
    def runs(self) -> pd.DataFrame:
        """One line for each member of each model: whether it is `kept`, and if not the `reason`."""
        ranked = self.rows.assign(kept=self.rows["reason"] == "", telling=self.rows["reason"].str.match("no |over "))
        best = ranked.sort_values(["kept", "telling"], ascending=False, kind="stable").drop_duplicates(self.columns.run)
        return best.sort_index()[[*self.columns.run, "kept", "reason"]].reset_index(drop=True)

    @property
    def by_model(self) -> pd.DataFrame:
        """One line for each model: how many members are kept and left out, its grids, and the commonest reasons."""
        model, runs = self.columns.model, self.runs
        grids = self.kept.groupby(model)[self.columns.grid].agg(lambda labels: " ".join(sorted({*labels})))
        why = runs[~runs["kept"]].groupby(model)["reason"].agg(_commonest)
        kept = runs.groupby(model)["kept"]
        table = {"kept": kept.sum(), "left out": kept.size() - kept.sum(), "grid": grids, "why": why}
        return pd.DataFrame(table).fillna("")

    def _headline(self) -> str:
        kept, runs = self.kept, self.runs
        models = f"{kept[self.columns.model].nunique()} of {runs[self.columns.model].nunique()} models"
        return f"Kept {models}, {runs['kept'].sum()} of {len(runs)} members, {len(kept)} of {len(self.rows)} stores."

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self.by_model.to_string(max_colwidth=70)}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._headline())}</p>{self.by_model.reset_index().to_html(index=False, border=0)}"


def _commonest(reasons: pd.Series) -> str:
    counts = reasons.value_counts()
    return "; ".join([f"{reason} ({n})" for reason, n in counts.head(2).items()] + ["…"] * (len(counts) > 2))


def selection(
    cat: esm_datastore | Location,
    variables: str | Iterable[str],
    *,
    max_members: int | None = None,
    splice: bool = True,
    paired: bool = True,
    names: Mapping[str, Any] | None = None,
    storage_options: Options = None,
    **query: Any,
) -> Selection:
    """What `load` would keep and leave out, and why. No store is opened. The arguments are those of `load`."""
    if max_members is not None and (not isinstance(max_members, int) or max_members < 1):
        raise InputError(f"max_members is a whole number from 1 up, not {max_members!r}.")
    wanted = resolve(variables, names)
    rows, c = candidates(open_catalog(cat, storage_options), wanted, query)
    rows = rows.assign(reason="", order=rows[c.member].map({m: _member_order(m) for m in {*rows[c.member]}}))
    rows = rows.sort_values([c.model, "order", c.experiment, "name"]).drop(columns="order").reset_index(drop=True)
    experiments = sorted({*rows[c.experiment]})
    timelines = _timelines(experiments, splice)
    needs = [tuple(experiments)] if paired and c.experiment in query else timelines

    _keep_widest(rows, c, [*c.run, "name"], "choice", "another variable stands for it")
    _keep_complete(rows, c, needs, [*wanted])
    _keep_widest(rows, c, [c.model, "name"], c.grid, "another grid was chosen")
    _keep_complete(rows, c, needs, [*wanted])
    _keep_newest(rows, c)
    if max_members:
        members = _live(rows).drop_duplicates([c.model, c.member])
        extra = members[members.groupby(c.model).cumcount() >= max_members]
        _leave_out(rows, _among(rows, extra, [c.model, c.member]), f"over the limit of {max_members}")
    _require_one_kind(_live(rows), c)
    return Selection(rows, c, timelines)


def _timelines(experiments: Sequence[str], splice: bool) -> list[tuple[str, ...]]:
    """Each scenario follows its historical run, where both were asked for. Any other experiment stands alone."""
    pasts = {experiment: past_of(experiment) if splice else None for experiment in experiments}
    timelines = [(past, own) if past and past in pasts else (own,) for own, past in pasts.items()]
    spliced = {timeline[:1] for timeline in timelines if len(timeline) == 2}
    return [timeline for timeline in timelines if timeline not in spliced]


def _member_order(member: str) -> str:
    """r2 before r10, and all of one physics and forcing before the next, so that a limit keeps like with like."""
    return re.sub(r"\d+", lambda n: n[0].zfill(12), re.sub(r"^(r\d+)(i\d+p\d+.*)", r"\2\1", member))


def _live(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["reason"] == ""]


def _among(rows: pd.DataFrame, others: pd.DataFrame, key: list[str]) -> Any:
    return pd.MultiIndex.from_frame(rows[key]).isin(pd.MultiIndex.from_frame(others[key]))


def _leave_out(rows: pd.DataFrame, which: Any, reason: Any) -> None:
    rows["reason"] = rows["reason"].mask(which & (rows["reason"] == ""), reason)


def _keep_widest(rows: pd.DataFrame, c: Columns, group: list[str], option: str, reason: str) -> None:
    """In each group keep the one value of `option` that most runs and experiments have, and of those the first."""
    live = _live(rows)
    counts = live.drop_duplicates([*{*group, option, *c.run, c.experiment}]).groupby([*group, option]).size()
    chosen = counts.sort_values(ascending=False, kind="stable").reset_index().drop_duplicates(group)
    _leave_out(rows, ~_among(rows, chosen, [*group, option]), reason)


def _keep_complete(rows: pd.DataFrame, c: Columns, needs: list[tuple[str, ...]], variables: list[str]) -> None:
    """Keep a row if its run has every variable in every experiment of some need that the row serves."""
    live = _live(rows)
    has: dict[tuple[str, ...], set[tuple[str, str]]] = {}
    for *run, experiment, name in live[[*c.run, c.experiment, "name"]].to_numpy().tolist():
        has.setdefault(tuple(run), set()).add((experiment, name))
    reasons: dict[tuple[str, ...], str] = {}
    for key, found in has.items():
        for need in needs:
            lacks = {e: [name for name in variables if (e, name) not in found] for e in need}
            parts = [
                e if v == variables else f"{' or '.join(v)} in {e}".removesuffix(" in ") for e, v in lacks.items() if v
            ]
            for experiment in need:
                if reasons.get((*key, experiment)) != "":
                    reasons[*key, experiment] = ", ".join(f"no {part}" for part in parts)
    rows.loc[live.index, "reason"] = [reasons[*key] for key in live[[*c.run, c.experiment]].to_numpy().tolist()]


def _keep_newest(rows: pd.DataFrame, c: Columns) -> None:
    live = _live(rows)
    number = pd.to_numeric(live[c.version].str.lstrip("v"), errors="coerce").fillna(-1)
    number = number.mask(live[c.version] == "latest", float("inf"))
    newest = number.groupby([live[column] for column in {*c.run, c.experiment, "name", *c.kind}]).transform("max")
    _leave_out(rows, rows.index.isin(live.index[number < newest]), "a newer version was chosen")


def _require_one_kind(live: pd.DataFrame, c: Columns) -> None:
    """Rows that remain for one variable of one run must be pieces of it in time, not daily and monthly twins."""
    for column in c.kind:
        kinds = live.drop_duplicates([*c.run, "name", column])
        if (twins := kinds.duplicated([*c.run, "name"], keep=False)).any():
            name = kinds["name"][twins].iloc[0]
            found = sorted({*kinds[column][twins & (kinds["name"] == name)]})
            raise InputError(
                f"{name} comes with more than one {column}: {', '.join(found)}. Add {column} to the query."
            )
