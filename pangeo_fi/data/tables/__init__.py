"""Text tables of series, such as climate indices and forcings: their cells, their times and their values."""
