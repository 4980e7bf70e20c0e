"""Simulated ensembles with known causes."""
