"""The leading singular vectors of a run, from products with its slabs."""
