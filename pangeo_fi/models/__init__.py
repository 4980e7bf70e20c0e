"""The numerical methods, on plain NumPy arrays."""
