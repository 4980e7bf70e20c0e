"""The ``pangeo-fi`` command."""
