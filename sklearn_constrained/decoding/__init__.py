"""Search over structured outputs: arrays or tensors in, NumPy arrays out."""

from .._utils import publish as _publish
from ._trees import ViolatingTrees, best_trees, most_violating_trees

__all__ = ["ViolatingTrees", "best_trees", "most_violating_trees"]

_publish(globals())
