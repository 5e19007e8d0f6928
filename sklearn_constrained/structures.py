"""Sets of outputs that can be searched and summed over, under rules."""

from sklearn_constrained._logic.structures.valid_label_sets import ValidLabelSets
from sklearn_constrained._tasks.parser.structures.dependency_trees import (
    DependencyTrees,
)
from sklearn_constrained._tasks.tagger.structures.valid_tag_sequences import (
    ValidTagSequences,
)
from sklearn_constrained._utils.public import publish as _publish

__all__ = ["DependencyTrees", "ValidLabelSets", "ValidTagSequences"]

_publish(globals())
