"""Where bytes come from: URLs, credentials, retries, Zarr and NetCDF."""
