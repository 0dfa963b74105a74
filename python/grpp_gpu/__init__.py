"""Learn from events that spread over a graph: which node fires next, when, and who influences whom."""

from ._estimator import GRPP, NotFittedError
from ._native import VERSION as __version__

__all__ = ["GRPP", "NotFittedError", "__version__"]
