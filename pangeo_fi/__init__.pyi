from . import plot as plot
from .errors import InputError as InputError
from .errors import StoreError as StoreError

__version__: str
