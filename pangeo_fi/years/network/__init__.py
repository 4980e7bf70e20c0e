"""The small network that tells the year, and its training."""
