"""Intake-ESM catalogs: from a query to complete runs."""
