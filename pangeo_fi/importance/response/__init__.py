"""By how much, and with what sign, the target answered an input."""
