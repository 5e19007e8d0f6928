"""The labels and their order: translate between y and codes."""

from ._answers import Answers
from ._class_weights import class_weights
from ._classes import RENUMBERING, ClassTargets, PathTargets, SeveralClassTargets
from ._label_sets import LabelTargets, SetTargets
from ._learning import is_table_of_labels, learn_targets
from ._numbers import NumberTargets
from ._raw import COLLECTIONS, RawTargets, known_items, one_column, unknown_counts
from ._table_targets import TableTargets, join_chunks
from ._tags import TagTargets, read_tags
from ._taxonomy import Taxonomy
from ._trees import FIRST_TAG, HEADS, RELATIONS, TreeTargets, checked_tree
