"""What archives call the labels of a run, and which experiment goes on from which."""

import re

MODEL = ("source_id", "model", "model_id", "gcm", "source")
EXPERIMENT = ("experiment_id", "experiment", "scenario", "scen", "ssp", "rcp", "activity_id")
MEMBER = ("member_id", "member", "ensemble_member", "variant_label", "realization", "number", "ensemble", "ens")
"""Each in the order in which to look for them."""

HISTORICAL = ("historical", "esm-hist")


def past_of(experiment: str) -> str | None:
    """The experiment that a scenario continues, or None for any other."""
    scenario = re.match(r"(esm-)?(ssp|rcp)", experiment)
    return scenario and HISTORICAL[bool(scenario[1])]
