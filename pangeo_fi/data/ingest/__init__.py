"""NetCDF files to Zarr stores and a catalog."""
