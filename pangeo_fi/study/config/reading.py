"""Reading a study file. Each table is checked on its own, so that one mistake does not hide the next."""

import os
import re
import tomllib
import typing
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pydantic

from pangeo_fi.cluster.settings import Cluster
from pangeo_fi.data.storage.locations import redact
from pangeo_fi.errors import InputError, unknown
from pangeo_fi.importance.esn import ESN
from pangeo_fi.settings import Settings
from pangeo_fi.study.config.settings import KINDS, Anomalies, Findings, Noise, Study
from pangeo_fi.study.config.source import DataSource
from pangeo_fi.study.entries.entry import Entry

TABLES = ("cluster", "data", "counterfactual", "anomalies", "findings", "noise")
"""The fields of `Study` that are tables of their own. Its `entries` are written by kind, as ``[[importance]]``."""


def read_study(path: str | os.PathLike[str], problems: list[str]) -> Study:
    """The sound parts of the study at `path`. What is wrong with the others is added to `problems`."""
    raw, reader = _toml(Path(path)), _Reader(Path(path).parent, problems)
    parts: dict[str, Any] = {"noise": {}}
    single: dict[str, type[Settings]] = {"cluster": Cluster, "anomalies": Anomalies, "findings": Findings}
    for name, model in single.items():
        if name in raw and (settings := reader.read(model, raw[name], f"[{name}]")):
            parts[name] = settings
    if parts.get("cluster") and parts["cluster"].address.endswith(".json"):
        parts["cluster"] = parts["cluster"].replace(address=str(Path(path).parent / parts["cluster"].address))
    for name in ("data", "counterfactual"):
        tables = _listed(raw.get(name, []))
        sources = [
            reader.read(DataSource, own, f"[{name}]{f' number {n}' * (len(tables) > 1)}")
            for n, own in enumerate(tables, 1)
        ]
        parts[name] = tuple(sources) if all(sources) else ()  # half of the data would only give false alarms
    noise = raw.get("noise", {})
    for name, table in (noise if isinstance(noise, dict) else {"<name>": noise}).items():
        if settings := reader.read(Noise, table, f"[noise.{name}]"):
            parts["noise"][name] = settings
    parts["entries"] = tuple(_entries(raw, reader))

    kinds = [kind.kind for kind in KINDS]
    if not raw.get("data"):
        problems.append("There is no [data] table. Add one with a `path` or a `catalog`.")
    if not any(raw.get(kind) for kind in kinds):
        problems.append(f"There is nothing to run. Add an entry: {', '.join(f'[[{kind}]]' for kind in kinds)}.")
    if parts.get("anomalies", Anomalies()).baseline == "counterfactual" and "counterfactual" not in raw:
        problems.append("[anomalies]: the baseline is the counterfactual, but there is no [counterfactual] table.")
    plain = [name for name in Study.model_fields if name not in (*TABLES, "entries")]
    problems += [
        str(unknown("setting", name, [*plain, *TABLES, *kinds]))
        for name in raw
        if name not in (*plain, *TABLES, *kinds)
    ]
    top = reader.read(Study, {name: raw[name] for name in plain if name in raw}, "") or Study.model_construct(output="")
    return top.model_copy(update=parts)


def _toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the study {path}: {error.strerror}. `pangeo-fi init` writes one.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.{_hint(text, str(error))}") from None


def _hint(text: str, error: str) -> str:
    """The usual causes, which are hard to see. The line itself is not shown, since it may hold a secret."""
    if not (at := re.search(r"line (\d+), column (\d+)", error)):
        return ""
    line = text.split("\n")[int(at[1]) - 1]
    found = line[int(at[2]) - 1 :][:1]
    if "\\" in line:
        return " Write a Windows path with / or in single quotes."
    if not found.isascii() or found == "`":
        return f" There is a {unicodedata.name(found, 'special character').lower()} there."
    return ' Text and dates such as "1991-06" go in quotes; true and false are in lower case.' * ("=" in line)


def _listed(tables: Any) -> list[Any]:
    return tables if isinstance(tables, list) else [tables]


def _entries(raw: dict[str, Any], reader: _Reader) -> Iterator[Entry]:
    searches: dict[str, Any] = {}
    written = [table.get("name") for table in _listed(raw.get("tune", [])) if isinstance(table, dict)]
    for kind in KINDS:
        names = set()
        for number, table in enumerate(_listed(raw.get(kind.kind, [])), 1):
            given = table if isinstance(table, dict) else {}
            where = f"[[{kind.kind}]] " + (repr(given["name"]) if "name" in given else f"number {number}")
            if "tuned" in given and "tuned" in kind.model_fields:
                if given["tuned"] not in written:
                    reader.problems.append(f"{where}: {unknown('[[tune]] entry', given['tuned'], written)}")
                if str(given["tuned"]) not in searches:
                    continue
                table = searches[given["tuned"]].values_of(ESN) | given  # to be checked with, until there is a winner
            if not (entry := reader.read(kind, table, where)):
                continue
            entry = kind.model_construct(given.keys() & kind.model_fields.keys(), **dict(entry))
            if entry.name.lower() in names:  # some disks ignore case
                reader.problems.append(f"{where}: another entry has this name. Give each its own.")
            names.add(entry.name.lower())
            if kind.kind == "tune":
                searches[entry.name] = entry
            yield entry


class _Reader:
    def __init__(self, folder: Path, problems: list[str]) -> None:
        self.folder, self.problems = folder, problems

    def read[S: Settings](self, model: type[S], table: Any, where: str) -> S | None:
        """The settings in `table` or, where any is wrong, None. Misspelt names are reported and passed over."""
        if not isinstance(table, dict):
            self.problems.append(f"{where} must be one table of settings, under that heading.")
            return None
        fields, start = model.model_fields, f"{where}: " if where else ""
        for name in (name for name in table if name not in fields):
            above = name in Study.model_fields and name not in TABLES
            problem = (
                f"`{name}` belongs at the top of the file, above every [table]."
                if above
                else unknown("setting", name, fields)
            )
            self.problems.append(f"{start}{problem}")
        given = {name: _none(value, fields[name].annotation) for name, value in table.items() if name in fields}
        try:
            return model.model_validate(given, context={"folder": self.folder})
        except pydantic.ValidationError as error:
            self.problems += [start + problem for problem in explain(error)]
            return None


def _none(value: Any, annotation: Any) -> Any:
    """TOML has no word for nothing, so "none" stands for it wherever it is allowed."""
    return None if value in ("none", "None") and type(None) in typing.get_args(annotation) else value


def explain(error: pydantic.ValidationError) -> list[str]:
    """One sentence for each setting that is wrong."""
    wrong: dict[str, list[Any]] = {}
    for detail in error.errors():
        wrong.setdefault("".join(map(str, detail["loc"][:1])), []).append(detail)
    return [_sentence(name, details) for name, details in wrong.items()]


def _sentence(name: str, details: list[Any]) -> str:
    """A setting that takes several forms has a detail for each."""
    for detail in (detail for detail in details if detail["type"] == "value_error"):
        return f"`{name}`: " * bool(name) + str(detail["ctx"]["error"])
    if details[0]["type"] == "missing" and len(details[0]["loc"]) == 1:
        return f"`{name}` is missing."
    messages = [detail["msg"].partition(", unable")[0] for detail in details if detail["type"] != "is_instance_of"]
    forms = " or ".join(dict.fromkeys(message.removeprefix("Input should be ") for message in messages))
    forms = (
        forms.replace("tuple", "list")
        .replace("dictionary", "table")
        .replace("a valid ", "a ")
        .replace("a int", "an int")
    )
    found = "" if name in ("storage_options", "options") else f" Found {redact(repr(details[0]['input']))[:80]}."
    return f"`{name}` {'should be' if messages[0].startswith('Input should be ') else 'is wrong:'} {forms}.{found}"
