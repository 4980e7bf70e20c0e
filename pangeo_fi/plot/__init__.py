"""Figures from results alone. Each function returns a matplotlib Figure, and draws on your axes if given `ax`.

The names are listed in ``__init__.pyi`` and imported on first use. The parts that they share are in `drawing`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
