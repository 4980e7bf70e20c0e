"""The cells of a field: their axes and areas, and the way from one grid to another."""
