"""Shapley and Banzhaf attribution that names its question and states its error.

The public names are listed in `__init__.pyi`, and load when first used.
"""

import lazy_loader

__version__ = "0.3.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
