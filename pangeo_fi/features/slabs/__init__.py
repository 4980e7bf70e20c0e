"""A run as slabs: blocks with all of its times and some of its cells. Every reduction is a sum over them."""
