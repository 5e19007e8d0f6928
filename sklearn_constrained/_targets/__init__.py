"""The labels and their order: translate between y and codes."""

from ._answers import part_columns
from ._class_targets import RawTargets, one_column, unknown_counts
from ._class_weights import class_weights
from ._tag_targets import (
    IGNORED,
    encode_tags,
    learn_tags,
    read_tags,
    spellings,
    tag_index,
)
from ._targets import Targets
from ._taxonomy import Taxonomy
