"""Learn from events that spread over a graph: which node fires next, when, and who influences whom."""

import os
import sys

from ._estimator import GRPP, NotFittedError
from ._native import VERSION as __version__

__all__ = ["GRPP", "NotFittedError", "__version__"]

# Without a desktop, Mesa's device-selection layer prints errors about Wayland. The library ranks adapters itself.
if sys.platform == "linux" and "XDG_RUNTIME_DIR" not in os.environ:
    os.environ.setdefault("NODEVICE_SELECT", "1")
