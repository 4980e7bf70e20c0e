"""What archives call the labels of a run, and which experiment goes on from which."""

MODEL = ("source_id", "model", "model_id", "gcm", "source")
EXPERIMENT = ("experiment_id", "experiment", "scenario", "scen", "ssp", "rcp", "activity_id")
MEMBER = ("member_id", "member", "ensemble_member", "variant_label", "realization", "number", "ensemble", "ens")
"""Each in the order in which to look for them."""

_PAST_BY_PREFIX = {
    "ssp": "historical",
    "rcp": "historical",
    "esm-ssp": "esm-hist",
    "esm-rcp": "esm-hist",
    "RCP": "20C",  # the CESM1 large ensemble
}

HISTORICAL = frozenset(_PAST_BY_PREFIX.values())


def past_of(experiment: str) -> str | None:
    """The experiment that a scenario continues, or None for any other."""
    for prefix, past in _PAST_BY_PREFIX.items():
        if experiment.startswith(prefix):
            return past
    return None
