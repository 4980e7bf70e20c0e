from pangeo_fi.study.entries.forecaster import ForecasterEntry as NetworkEntry  # noqa: F401
from pangeo_fi.study.entries.summaries import errors as errors
