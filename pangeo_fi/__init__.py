"""Feature importance and year maps for climate archives, on dask.

The public names are listed in ``__init__.pyi`` and imported on first use, which keeps the command quick to start.
"""

import lazy_loader

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
