"""The parts of the test of one link in one run. They take and give NumPy arrays."""
