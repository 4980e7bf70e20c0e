"""A paragraph on the methods of each entry, as a paper would have it, and the works that it cites."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import xarray as xr

from pangeo_fi.data.cf import times
from pangeo_fi.study.store.groups import dataset

REFERENCES = {
    "Anderson and Stock": (
        "Anderson and Stock (2022). An interpretable model of climate change using correlative learning."
    ),
    "Candès et al.": (
        "Candès, E., Fan, Y., Janson, L. and Lv, J. (2018). Panning for gold: 'model-X' knockoffs for high dimensional "
        "controlled variable selection. Journal of the Royal Statistical Society B, 80, 551–577. "
        "doi:10.1111/rssb.12265."
    ),
    "Goode et al.": (
        "Goode, K., Ries, D. and McClernon, K. (2024). Characterizing climate pathways using feature importance on "
        "echo state networks. Statistical Analysis and Data Mining, 17(4)."
    ),
    "McDermott and Wikle": (
        "McDermott and Wikle (2019). Deep echo state networks with uncertainty quantification for spatio-temporal "
        "forecasting. doi:10.1002/env.2553."
    ),
    "Ries et al.": (
        "Ries, D., Goode, K., McClernon, K. and Hillman, B. (2025). Using feature importance as an exploratory data "
        "analysis tool on Earth system models. Geoscientific Model Development, 18, 1041. doi:10.5194/gmd-18-1041-2025."
    ),
}

_CHANGES = {
    "zero": "was set to zero (spatiotemporal zeroed feature importance; Goode et al., 2024; Ries et al., 2025)",
    "permute": "was replaced by a block from another time, as a mean of {repeats} draws (after Ries et al., 2025)",
    "shuffle": "had the scores of each time reordered, as a mean of {repeats} draws (Goode et al., 2024)",
    "conditional": "was replaced by what a ridge regression on the other inputs predicts (after Ries et al., 2025)",
    "shapley": "was set to zero, as a Shapley value over subsets of the other inputs (after Ries et al., 2025)",
}


def methods(tree: xr.DataTree) -> tuple[dict[str, str], list[str]]:
    """The paragraph of each entry by its path, and the references of them all. Models that repeat one share it."""
    nodes = dict(tree.subtree_with_keys)
    paragraphs: dict[str, str] = {}
    for path in tree.attrs["entries"]:
        node = nodes[path]
        if write := _WRITERS.get(path.partition("/")[0]):
            sentences = [*write(node), f"The analysis used pangeo-fi {node.attrs['pangeo_fi_version']}."]
            paragraph = " ".join(filter(None, sentences))
            if paragraph not in paragraphs.values():
                paragraphs[path] = paragraph
    text = " ".join(paragraphs.values())
    return paragraphs, [reference for authors, reference in REFERENCES.items() if authors in text]


def _settings(node: xr.DataTree) -> dict[str, Any]:
    return json.loads(node.attrs["entry"]) | json.loads(node.attrs.get("settings", "{}"))


def _listed(items: Iterable[object]) -> str:
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def _counted(count: int, thing: str) -> str:
    return f"{count} {thing}" if count == 1 else f"{count} {thing}s"


def _preparation(node: xr.DataTree) -> list[str]:
    """The anomalies and the EOFs."""
    settings = _settings(node)
    how = next((values.attrs["anomalies"] for values in node.data_vars.values() if "anomalies" in values.attrs), None)
    modes = settings["modes"]
    if isinstance(modes, Mapping):
        modes = f"{_listed(f'{count} for {name}' for name, count in modes.items())}, and otherwise 20"
    weighted = "area-weighted" if settings["eof_weights"] == "area" else "unweighted"
    return [
        f"The fields were turned into anomalies ({how})." if how else "",
        f"Each field was reduced to its leading {weighted} empirical orthogonal functions (EOFs; at most {modes}).",
    ]


def _forecaster(node: xr.DataTree, target: str | None = None) -> str:
    settings = _settings(node)
    match settings.get("forecaster", "esn"):
        case "linear":
            penalty = settings["ridge"] or "chosen by leave-one-out error"
            model = f"A ridge regression (penalty {penalty})"
        case "regressor":
            model = f"A scikit-learn regressor ({settings['estimator']['class']})"
        case _:
            model = (
                f"An ensemble echo state network (McDermott and Wikle, 2019) with "
                f"{_counted(settings['reservoirs'], 'reservoir')} of {_counted(settings['hidden'], 'unit')}"
            )
    leads = settings.get("leads") or [settings["lead"]]
    ahead = _counted(leads[0], "time step") if len(leads) == 1 else f"{_listed(leads)} time steps"
    sentence = f"{model} forecast {target or settings['target']} from {_listed(settings['inputs'])}, {ahead} ahead"
    if settings["lags"]:
        sentence += f", with {_counted(settings['lags'], 'lag')} of {_counted(settings['lag_step'], 'step')}"
    return f"{sentence}."


def _error(settings: Mapping[str, Any]) -> str:
    weighted = "area-weighted " if settings["weights"] == "area" else ""
    return f"{weighted}root mean square error (RMSE)"


def _importance(node: xr.DataTree, target: str | None = None) -> list[str]:
    settings = _settings(node)
    change = _CHANGES[settings["method"]].format(repeats=settings["repeats"])
    part = {"mode": "an EOF of an input", "region": "a region of an input"}.get(settings["by"], "an input")
    if settings["input_regions"] is not None:
        part = "a region of an input"
    scored = {None: "on the training data", "member": "with the forecaster of another member"}.get(
        settings["folds"], f"in {settings['folds']} stretches that were held out in turn"
    )
    return [
        *_preparation(node),
        _forecaster(node, target),
        f"The importance of {part} is the rise in the {_error(settings)} when a block of "
        f"{_counted(settings['block'], 'time step')} of it {change}.",
        f"It was measured {scored}, for {times.span(dataset(node)['time'].values)}.",
        _link_test(node),
    ]


def _link_test(node: xr.DataTree) -> str:
    found = node.children["findings"].attrs if "findings" in node.children else {}
    if "draws" not in found:  # stored by a release with another test
        return ""
    return (
        "An input is said to inform the target if its past tells of the target beyond the target's own past, the other "
        "inputs' past and any slow change that they share. That was judged by a conditional randomization test "
        f"(Candès et al., 2018), against {found['draws']} copies of the input drawn from its own autoregression, at a "
        f"family-wise level of {100 * found['level']:g}% over all the study's inputs. The test does not use the "
        "forecaster, and a driver that is not among the inputs could still cause a link."
    )


def _pathway(node: xr.DataTree) -> list[str]:
    return _importance(node, f"each of {_listed(dataset(node)['target'].values)} in turn")


def _cross_validate(node: xr.DataTree) -> list[str]:
    dates = _listed(dataset(node)["split"].values)
    return [
        *_preparation(node),
        _forecaster(node),
        f"The climatology, the EOFs and the forecaster were fitted on the times up to {dates}, and scored on the later "
        f"ones by the {_error(_settings(node))}, beside persistence and climatology (Ries et al., 2025).",
    ]


def _hold_out(node: xr.DataTree) -> list[str]:
    scoring = f"It was fitted on each member and scored on every other, by the {_error(_settings(node))}"
    return [*_preparation(node), _forecaster(node), f"{scoring} (Ries et al., 2025)."]


def _tune(node: xr.DataTree) -> list[str]:
    settings = json.loads(node.attrs["entry"])
    grid = _listed(f"{name} in {json.dumps(values, ensure_ascii=False)}" for name, values in settings["grid"].items())
    return [
        f"For forecasts of {settings['target']}, {node.sizes['setting']} settings were compared: {grid}.",
        f"Each was fitted on the times up to {settings['train_until']}, and the one with the least {_error(settings)} "
        "on the later times was taken (Ries et al., 2025).",
    ]


def _forecast(node: xr.DataTree) -> list[str]:
    until = _settings(node)["train_until"]
    fitted = f"the times up to {until}" if until else "all times"
    return [*_preparation(node), _forecaster(node), f"It was fitted on {fitted}."]


def _response(node: xr.DataTree) -> list[str]:
    settings = _settings(node)
    target, to = settings["target"], settings["to"]
    variables = _listed(dict.fromkeys([*settings["inputs"], target]))
    return [
        f"The response of {target} to {to} was estimated with a linear autoregression on the leading empirical "
        f"orthogonal functions of the anomalies of {variables}, for {times.span(dataset(node)['time'].values)}.",
        f"It was run forward with and without the anomalies of {to}, and the response is the difference, with a 90% "
        "interval.",
        f"This assumes that the link is linear and the same all year, and that whatever drives both {to} and {target} "
        "is among those variables.",
    ]


def _years(node: xr.DataTree) -> list[str]:
    settings = json.loads(node.attrs["entry"])
    sentences = [
        f"Following Anderson and Stock (2022), a neural network with hidden layers of {_listed(settings['hidden'])} "
        f"units was trained to tell the year from the principal components of annual means of "
        f"{_listed(settings['inputs'])}."
    ]
    if baseline := settings["baseline"]:
        sentences.append(f"Each run's mean over {baseline[0]} to {baseline[1]} was removed first.")
        if settings.get("observations") or "aligned" in node["predicted_year"].attrs:
            sentences.append(
                "A record that lacks some of those years was given the training runs' mean change over its years among "
                "them, made up to 30 with the nearest others."
            )
    return [
        *sentences,
        "The time of emergence is the first year from which all of a run's predicted years, and at least five, are "
        "later than any in its baseline.",
        f"For the map of a year, Alopex searched {settings['restarts']} times for an input that the network takes for "
        "that year, and the searches that converged were averaged.",
    ]


_WRITERS: dict[str, Callable[[xr.DataTree], list[str]]] = {
    "importance": _importance,
    "pathway": _pathway,
    "cross_validate": _cross_validate,
    "hold_out": _hold_out,
    "tune": _tune,
    "forecast": _forecast,
    "response": _response,
    "years": _years,
}
