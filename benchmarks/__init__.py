"""Timings beside a peer or a baseline. `make bench` runs them all; `make bench ONLY="eofs stzfi"` runs some."""
