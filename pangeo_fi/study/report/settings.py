"""Every setting of a stored study, defaults included, with what it means."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import xarray as xr

from pangeo_fi.settings import Settings
from pangeo_fi.study.config.settings import KINDS, Anomalies, Findings, Noise
from pangeo_fi.study.config.source import DataSource

_TABLES: dict[str, type[Settings]] = {
    "data": DataSource,
    "counterfactual": DataSource,
    "anomalies": Anomalies,
    "findings": Findings,
}


class Setting(NamedTuple):
    name: str
    value: str
    meaning: str


def settings(tree: xr.DataTree) -> dict[str, list[Setting]]:
    """The settings of each table of the study, by its heading. An entry has the values that tuning gave it."""
    nodes = dict(tree.subtree_with_keys)
    stored = json.loads(tree.attrs.get("settings", "{}"))
    tables = {}
    for name, model in _TABLES.items():
        given = stored.get(name, [])
        for number, values in enumerate(given if isinstance(given, list) else [given], 1):
            tables[f"[{name}]" if number == 1 else f"[{name}] {number}"] = _explained(values, model)
    for name, values in stored.get("noise", {}).items():
        tables[f"[noise.{name}]"] = _explained(values, Noise)

    kinds = {kind.kind: kind for kind in KINDS}
    shown = []
    for path in tree.attrs["entries"]:
        kind, values = path.partition("/")[0], json.loads(nodes[path].attrs["entry"])
        if (kind, values) not in shown:  # models that are taken one at a time share their settings
            shown.append((kind, values))
            heading = f"[[{kind}]] {values['name']}"
            tables[f"[[{kind}]] {nodes[path].name}" if heading in tables else heading] = _explained(values, kinds[kind])
    return tables


def _explained(values: Mapping[str, Any], model: type[Settings]) -> list[Setting]:
    rows = []
    for name, value in values.items():
        field = model.model_fields.get(name)
        meaning = field.description if field and field.description else ""
        rows.append(
            Setting(name, "none" if value is None else json.dumps(value, ensure_ascii=False), meaning.replace("`", ""))
        )
    return rows
