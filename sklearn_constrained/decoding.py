"""Search over structured outputs: arrays or tensors in, NumPy arrays out."""

from sklearn_constrained._tasks.parser.structures.decoding import (
    ViolatingTrees,
    best_trees,
    most_violating_trees,
)
from sklearn_constrained._utils.public import publish as _publish

__all__ = ["ViolatingTrees", "best_trees", "most_violating_trees"]

_publish(globals())
