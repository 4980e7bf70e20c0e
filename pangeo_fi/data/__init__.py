"""Where fields come from: catalogs, stores, files and simulations, with a tidy time axis and grid."""
