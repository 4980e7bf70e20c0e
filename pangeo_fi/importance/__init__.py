"""Which variable mattered to a forecast: stZFI (Ries et al. 2025) and its relatives."""
