"""Labelled in, labelled out, with the work sent to the cluster."""
