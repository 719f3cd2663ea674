"""Who should get which treatment, and how sure are we that personalizing helps?

The public names are listed in `__init__.pyi`. Each is imported on first use, so the command starts quickly.
"""

import importlib
import random

import lazy_loader

# Rich, which scikit-learn imports, draws from the global generator as it loads. The host's must not move.
_state = random.getstate()
importlib.import_module("rich.style")
random.setstate(_state)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
