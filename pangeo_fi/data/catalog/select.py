"""Choosing, from a catalog's rows alone, the stores that make complete runs, and saying why the rest are left out."""

import dataclasses
import html
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from pangeo_fi.data.catalog.descriptor import open_catalog
from pangeo_fi.data.catalog.names import resolve
from pangeo_fi.data.catalog.query import FORCING, Columns, candidates, search
from pangeo_fi.data.cf.labels import past_of
from pangeo_fi.data.storage.locations import Location, Options
from pangeo_fi.errors import InputError

if TYPE_CHECKING:
    from intake_esm import esm_datastore


@dataclasses.dataclass(frozen=True)
class Requirements:
    """What a member needs in order to be kept."""

    variables: list[str]
    experiments: list[tuple[str, ...]]
    """It needs every variable in every experiment of one of these groups."""
    max_members: int | None
    member_query: Mapping[str, Any]
    """The query's term for members, if the catalog lists none, so that only the stores can answer it."""


@dataclasses.dataclass(frozen=True, repr=False)
class Selection:
    """What a query keeps and leaves out. It shows as a table with one line for each model."""

    rows: pd.DataFrame
    """Every row that matched, with the `name` it answers to and the `reason`, if any, that it was left out."""
    columns: Columns
    timelines: list[tuple[str, ...]]
    """The experiments that follow each other in a run, such as ("historical", "ssp585")."""
    requirements: Requirements

    @property
    def kept(self) -> pd.DataFrame:
        """The rows that `load` opens."""
        return _kept(self.rows).drop(columns=["reason", "choice"]).reset_index(drop=True)

    @property
    def left_out(self) -> pd.DataFrame:
        """The other rows, each with its `reason`."""
        return self.rows[self.rows["reason"] != ""].drop(columns="choice").reset_index(drop=True)

    @property
    def runs(self) -> pd.DataFrame:
        """One line for each member of each model: whether it is `kept`, and if not the `reason`."""
        reasons = self.rows["reason"]
        rows = self.rows.assign(kept=reasons == "", is_about_member=reasons.str.match("no |over "))
        most_telling_first = rows.sort_values(["kept", "is_about_member"], ascending=False, kind="stable")
        one_each = most_telling_first.drop_duplicates(self.columns.run).sort_index()
        return one_each[[*self.columns.run, "kept", "reason"]].reset_index(drop=True)

    @property
    def by_model(self) -> pd.DataFrame:
        """One line for each model: how many members are kept and left out, its grids, and the commonest reasons."""
        model, runs = self.columns.model, self.runs
        grids = self.kept.groupby(model)[self.columns.grid].agg(lambda labels: " ".join(sorted(set(labels))))
        why = runs[~runs["kept"]].groupby(model)["reason"].agg(_commonest)
        is_kept = runs.groupby(model)["kept"]
        table = {"kept": is_kept.sum(), "left out": is_kept.size() - is_kept.sum(), "grid": grids, "why": why}
        return pd.DataFrame(table).fillna("")

    def _headline(self) -> str:
        kept, runs, model = self.kept, self.runs, self.columns.model
        models = f"{kept[model].nunique()} of {runs[model].nunique()} models"
        stores = f"{len(kept)} of {len(self.rows)} stores"
        if not _lists_members(self.rows, self.columns):
            return f"Kept {models}, {stores}. The catalog lists no members: `load` finds those inside the stores."
        return f"Kept {models}, {runs['kept'].sum()} of {len(runs)} members, {stores}."

    def __repr__(self) -> str:
        return f"{self._headline()}\n{self.by_model.to_string(max_colwidth=70)}"

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(self._headline())}</p>{self.by_model.reset_index().to_html(index=False, border=0)}"


def _commonest(reasons: pd.Series) -> str:
    counts = reasons.value_counts()
    shown = [f"{reason} ({count})" for reason, count in counts.head(2).items()]
    if len(counts) > 2:
        shown.append("…")
    return "; ".join(shown)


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
    cat = open_catalog(cat, storage_options)
    columns = Columns.of(cat)
    wanted = resolve(variables, names)
    member_query = {}
    if columns.member in query and not _lists_members(cat.df, columns):
        member_query[columns.member] = query.pop(columns.member)

    rows = _in_order(candidates(cat, columns, wanted, query).assign(reason=""), columns)
    experiments = sorted(set(rows[columns.experiment]))
    timelines = _timelines(experiments, splice)
    needed = [tuple(experiments)] if paired and columns.experiment in query else timelines
    requirements = Requirements(list(wanted), needed, max_members, member_query)

    _keep_commonest(rows, columns, [*columns.run, "name"], "choice", "another variable stands for it")
    _keep_complete(rows, columns, requirements)
    _keep_commonest(rows, columns, [columns.model, "name"], columns.grid, "another grid was chosen")
    _keep_complete(rows, columns, requirements)
    _keep_newest(rows, columns)
    _keep_first_members(rows, columns, max_members)
    _require_one_kind(_kept(rows), columns)
    return Selection(rows, columns, timelines, requirements)


def with_members(chosen: Selection, rows: pd.DataFrame) -> Selection:
    """The selection made again from `rows`, in which each member that was found inside a store has a row."""
    columns, requirements = chosen.columns, chosen.requirements
    rows = _in_order(search(rows, requirements.member_query), columns)
    _keep_complete(rows, columns, requirements)
    _keep_first_members(rows, columns, requirements.max_members)
    never_opened = chosen.left_out[~_is_among(chosen.left_out, chosen.kept, columns.run)]
    return dataclasses.replace(chosen, rows=pd.concat([rows, never_opened], ignore_index=True))


def _lists_members(rows: pd.DataFrame, columns: Columns) -> bool:
    return columns.member in rows and bool((rows[columns.member].dropna() != "").any())


def _timelines(experiments: Sequence[str], splice: bool) -> list[tuple[str, ...]]:
    """Each scenario follows its historical run, where both were asked for. Any other experiment stands alone."""
    pasts = {}
    for experiment in experiments:
        past = past_of(experiment)
        if splice and past and past in experiments:
            pasts[experiment] = past
    ends = [experiment for experiment in experiments if experiment not in pasts.values()]
    return [(pasts[end], end) if end in pasts else (end,) for end in ends]


def _in_order(rows: pd.DataFrame, columns: Columns) -> pd.DataFrame:
    order = {member: _member_order(member) for member in set(rows[columns.member])}
    forcing = [FORCING] if FORCING in rows else []
    rows = rows.assign(order=rows[columns.member].map(order))
    rows = rows.sort_values([columns.model, *forcing, "order", columns.experiment, "name"])
    return rows.drop(columns="order").reset_index(drop=True)


def _member_order(member: str) -> str:
    """r2 before r10, and all of one physics and forcing before the next, so that a limit keeps like with like."""
    realization_last = re.sub(r"^(r\d+)(i\d+p\d+.*)", r"\2\1", member)
    return re.sub(r"\d+", lambda number: number[0].zfill(12), realization_last)


def _kept(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["reason"] == ""]


def _is_among(rows: pd.DataFrame, others: pd.DataFrame, key: list[str]) -> Any:
    return pd.MultiIndex.from_frame(rows[key]).isin(pd.MultiIndex.from_frame(others[key]))


def _leave_out(rows: pd.DataFrame, which: Any, reason: str) -> None:
    """Give `reason` to those of these rows that have none yet."""
    rows["reason"] = rows["reason"].mask(which & (rows["reason"] == ""), reason)


def _keep_commonest(rows: pd.DataFrame, columns: Columns, group: list[str], option: str, reason: str) -> None:
    """In each group keep the one value of `option` that most runs and experiments have, and of those the first."""
    key = [*group, option]
    one_per_run = _kept(rows).drop_duplicates(list({*key, *columns.run, columns.experiment}))
    counts = one_per_run.groupby(key).size().sort_values(ascending=False, kind="stable")
    winners = counts.reset_index().drop_duplicates(group)
    _leave_out(rows, ~_is_among(rows, winners, key), reason)


def _keep_complete(rows: pd.DataFrame, columns: Columns, requirements: Requirements) -> None:
    """Keep a row if its run has every variable in every experiment of some group that the row belongs to."""
    kept = _kept(rows)
    holdings: dict[tuple[str, ...], set[tuple[str, str]]] = {}
    for *run, experiment, name in kept[[*columns.run, columns.experiment, "name"]].to_numpy().tolist():
        holdings.setdefault(tuple(run), set()).add((experiment, name))
    reasons: dict[tuple[str, ...], str] = {}
    for labels, held in holdings.items():
        for experiments in requirements.experiments:
            reason = _what_lacks(held, experiments, requirements.variables)
            for experiment in experiments:
                if reasons.get((*labels, experiment)) != "":
                    reasons[*labels, experiment] = reason
    keys = kept[[*columns.run, columns.experiment]].to_numpy().tolist()
    rows.loc[kept.index, "reason"] = [reasons[*key] for key in keys]


def _what_lacks(held: set[tuple[str, str]], experiments: Sequence[str], variables: list[str]) -> str:
    """Such as "no pr in historical, no ssp585", or "" if every pair of an experiment and a variable is `held`."""
    lacks = []
    for experiment in experiments:
        absent = [name for name in variables if (experiment, name) not in held]
        if absent == variables:
            lacks.append(f"no {experiment}")
        elif absent:
            lacks.append(f"no {' or '.join(absent)} in {experiment}".removesuffix(" in "))
    return ", ".join(lacks)


def _keep_newest(rows: pd.DataFrame, columns: Columns) -> None:
    kept = _kept(rows)
    versions = pd.to_numeric(kept[columns.version].str.lstrip("v"), errors="coerce").fillna(-1)
    versions = versions.mask(kept[columns.version] == "latest", float("inf"))
    same_field = [kept[column] for column in {*columns.run, columns.experiment, "name", *columns.kind}]
    is_older = versions < versions.groupby(same_field).transform("max")
    _leave_out(rows, rows.index.isin(kept.index[is_older]), "a newer version was chosen")


def _keep_first_members(rows: pd.DataFrame, columns: Columns, limit: int | None) -> None:
    """Rows without a member are not counted, since their stores may hold any number."""
    if limit is None:
        return
    key = [column for column in columns.run if column in (columns.model, columns.member, FORCING)]
    kept = _kept(rows)
    members = kept[kept[columns.member] != ""].drop_duplicates(key)
    extra = members[members.groupby(columns.model).cumcount() >= limit]
    _leave_out(rows, _is_among(rows, extra, key), f"over the limit of {limit}")


def _require_one_kind(kept: pd.DataFrame, columns: Columns) -> None:
    """Rows that remain for one variable of one run must be pieces of it in time, not daily and monthly twins."""
    field = [*columns.run, "name"]
    for column in columns.kind:
        kinds = kept.drop_duplicates([*field, column])
        twins = kinds[kinds.duplicated(field, keep=False)]
        if not twins.empty:
            name = twins["name"].iloc[0]
            found = ", ".join(sorted(set(twins.loc[twins["name"] == name, column])))
            raise InputError(f"{name} comes with more than one {column}: {found}. Add {column} to the query.")
