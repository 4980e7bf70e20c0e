"""Reading a study file. Each table is checked on its own, so that one mistake does not hide the next."""

import os
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pydantic

from pangeo_fi.cluster.settings import Cluster
from pangeo_fi.errors import unknown
from pangeo_fi.settings import Settings
from pangeo_fi.study.config.explain import explain
from pangeo_fi.study.config.settings import KINDS, Anomalies, Findings, Noise, Study
from pangeo_fi.study.config.source import DataSource
from pangeo_fi.study.config.toml_file import read_tables
from pangeo_fi.study.config.values import listed
from pangeo_fi.study.entries.entry import Entry

TABLES = ("cluster", "data", "counterfactual", "anomalies", "findings", "noise")
"""The fields of `Study` that are tables of their own. Its `entries` are written by kind, as ``[[importance]]``."""

_AT_THE_TOP = [name for name in Study.model_fields if name not in (*TABLES, "entries")]


def read_study(path: str | os.PathLike[str], problems: list[str]) -> Study:
    """The sound parts of the study at `path`. What is wrong with the others is added to `problems`."""
    tables = read_tables(Path(path))
    reader = _TableReader(Path(path).parent, problems)
    parts: dict[str, Any] = {}
    single: dict[str, type[Settings]] = {"cluster": Cluster, "anomalies": Anomalies, "findings": Findings}
    for name, model in single.items():
        if name in tables and (settings := reader.read(model, tables[name], f"[{name}]")):
            parts[name] = settings
    cluster = parts.get("cluster")
    if cluster and cluster.address.endswith(".json"):  # a scheduler file
        parts["cluster"] = cluster.replace(address=str(reader.folder / cluster.address))
    parts["data"] = reader.sources(tables.get("data", []), "[data]")
    parts["counterfactual"] = reader.sources(tables.get("counterfactual", []), "[counterfactual]")
    parts["noise"] = reader.noise(tables.get("noise", {}))
    parts["entries"] = tuple(reader.entries(tables))

    kinds = [kind.kind for kind in KINDS]
    if not tables.get("data"):
        problems.append("There is no [data] table. Add one with a `path` or a `catalog`.")
    if not any(tables.get(kind) for kind in kinds):
        problems.append(f"There is nothing to run. Add an entry: {', '.join(f'[[{kind}]]' for kind in kinds)}.")
    if parts.get("anomalies", Anomalies()).baseline == "counterfactual" and "counterfactual" not in tables:
        problems.append("[anomalies]: the baseline is the counterfactual, but there is no [counterfactual] table.")
    known = [*_AT_THE_TOP, *TABLES, *kinds]
    problems += [str(unknown("setting", name, known)) for name in tables if name not in known]

    top = reader.read(Study, {name: tables[name] for name in _AT_THE_TOP if name in tables}, "")
    return (top or Study.model_construct(output="")).model_copy(update=parts)


class _TableReader:
    """Turns tables into settings, with paths that start from `folder`, and collects their `problems`."""

    def __init__(self, folder: Path, problems: list[str]) -> None:
        self.folder = folder
        self.problems = problems

    def read[S: Settings](self, model: type[S], table: Any, heading: str) -> S | None:
        """The settings in `table` or, where any is wrong, None. Misspelt names are reported and passed over."""
        if not isinstance(table, dict):
            self.problems.append(f"{heading} must be one table of settings, under that heading.")
            return None
        start = f"{heading}: " if heading else ""
        fields = model.model_fields
        for name, value in table.items():
            if _holds_storage_options(value):  # go no further, or its secrets would be taken for labels or paths
                self.problems.append(
                    f"{start}`{name}` holds `storage_options`, which belong in [data] or at the top of the file."
                )
                return None
            if name not in fields and name in _AT_THE_TOP:
                self.problems.append(f"{start}`{name}` belongs at the top of the file, above every [table].")
            elif name not in fields:
                self.problems.append(f"{start}{unknown('setting', name, fields)}")

        given = {name: _or_none(value, fields[name].annotation) for name, value in table.items() if name in fields}
        try:
            return model.model_validate(given, context={"folder": self.folder})
        except pydantic.ValidationError as error:
            self.problems += [start + problem for problem in explain(error)]
            return None

    def sources(self, tables: Any, heading: str) -> tuple[DataSource, ...]:
        """All the sources or none, since half of the data would only give false alarms."""
        tables = listed(tables)
        sources = []
        for number, table in enumerate(tables, 1):
            if source := self.read(DataSource, table, f"{heading} number {number}" if len(tables) > 1 else heading):
                sources.append(source)
        return tuple(sources) if len(sources) == len(tables) else ()

    def noise(self, tables: Any) -> dict[str, Noise]:
        noise = {}
        for name, table in (tables if isinstance(tables, dict) else {"<name>": tables}).items():
            if settings := self.read(Noise, table, f"[noise.{name}]"):
                noise[name] = settings
        return noise

    def entries(self, tables: dict[str, Any]) -> Iterator[Entry]:
        """The sound entries, in the order in which they run."""
        search_names = [table.get("name") for table in listed(tables.get("tune", [])) if isinstance(table, dict)]
        searches: dict[str, Any] = {}
        for kind in KINDS:
            names = set()
            for number, table in enumerate(listed(tables.get(kind.kind, [])), 1):
                given = table if isinstance(table, dict) else {}
                label = repr(given["name"]) if isinstance(given.get("name"), str) else f"number {number}"
                heading = f"[[{kind.kind}]] {label}"
                if isinstance(given.get("tuned"), str) and "tuned" in kind.model_fields:
                    if given["tuned"] not in search_names:
                        self.problems.append(f"{heading}: {unknown('[[tune]] entry', given['tuned'], search_names)}")
                    if given["tuned"] not in searches:
                        continue
                    # It is checked with the search's settings, until there is a winner.
                    table = searches[given["tuned"]].forecaster_settings() | given
                entry = self.read(kind, table, heading)
                if entry is None:
                    continue

                entry = kind.model_construct(given.keys() & kind.model_fields.keys(), **dict(entry))
                if entry.name.lower() in names:  # some disks ignore case
                    self.problems.append(f"{heading}: another entry has this name. Give each its own.")
                names.add(entry.name.lower())
                if kind.kind == "tune":
                    searches[entry.name] = entry
                yield entry


def _holds_storage_options(value: Any) -> bool:
    if isinstance(value, dict):
        return "storage_options" in value or any(map(_holds_storage_options, value.values()))
    return isinstance(value, list) and any(map(_holds_storage_options, value))


def _or_none(value: Any, annotation: Any) -> Any:
    """TOML has no word for nothing, so "none" stands for it wherever it is allowed."""
    return None if value in ("none", "None") and type(None) in typing.get_args(annotation) else value
