"""The tables of the study reference, made from the settings themselves when the manual is built."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

import pydantic_core

from pangeo_fi.cluster.settings import Cluster
from pangeo_fi.importance.settings import Importance
from pangeo_fi.settings import Settings
from pangeo_fi.study.config.reading import TABLES
from pangeo_fi.study.config.settings import KINDS, Anomalies, Findings, Noise, Study
from pangeo_fi.study.config.source import DataSource
from pangeo_fi.study.entries.forecaster import ForecasterEntry


def define_env(env: Any) -> None:
    """The builder's macros plugin calls this, and fills in ``{{ settings }}``."""
    env.variables["settings"] = tables()


def tables() -> str:
    """A Markdown section for each table of a study file."""
    return "\n".join(_sections())


def _sections() -> Iterator[str]:
    yield from _section("The top of the file", Study, {*TABLES, "entries"})
    yield from _section("`[data]` and `[counterfactual]`", DataSource)
    yield from _section("`[anomalies]`", Anomalies)
    yield from _section("`[noise.<name>]`", Noise)
    yield from _section("`[findings]`", Findings)
    yield from _section("`[cluster]`", Cluster)
    yield from _section("The forecaster", ForecasterEntry)
    listed: set[str] = set()
    for kind in KINDS:
        shared = set(ForecasterEntry.model_fields) if issubclass(kind, ForecasterEntry) else set()
        again = set(Importance.model_fields) if issubclass(kind, Importance) and "block" in listed else set()
        also = (
            "It takes the settings of [the forecaster](#the-forecaster)"
            + " and of [`importance`](#importance)" * bool(again)
        )
        yield from _section(f"`[[{kind.kind}]]`", kind, shared | again, f"{also}." if shared else "")
        listed |= set(kind.model_fields)


def _section(title: str, model: type[Settings], omit: Any = (), note: str = "") -> Iterator[str]:
    yield from [f"## {title}", "", f"{_plain(inspect.getdoc(model))} {note}", ""]
    yield from ["| Setting | Default | Meaning |", "| --- | --- | --- |"]
    for name, field in sorted(model.model_fields.items(), key=lambda item: not item[1].is_required()):
        if name not in omit:
            if not field.description:
                raise ValueError(f"The setting {model.__name__}.{name} has no docstring.")
            default = "required" if field.is_required() else _toml(field.get_default(call_default_factory=True))
            yield f"| `{name}` | {default} | {_plain(field.description)} |"
    yield ""


def _toml(value: Any) -> str:
    value = pydantic_core.to_jsonable_python(value)
    if isinstance(value, dict):
        return "<br>".join(f"`{name} = {json.dumps(own)}`" for name, own in value.items())
    return "" if value in (None, "", []) else f"`{json.dumps(value)}`"


def _plain(text: str | None) -> str:
    return " ".join((text or "").replace("``", "`").replace("|", "\\|").split())
