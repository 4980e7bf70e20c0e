"""The runs of many models as one set of annual maps."""
