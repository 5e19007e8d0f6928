"""Sets of outputs that can be searched and summed over, under rules."""

from .._utils import publish as _publish
from ._classes import Classes
from ._compile._propositions import Propositions, conditions_in
from ._dependency_trees import LabelledTrees, RuledTrees, Trees
from ._distribution import Distribution, has_no_output
from ._hinge import Hinge, error_costs, unit_cost
from ._kernels._counts import count_messages
from ._kernels._evidence import only_possible
from ._kernels._label_program import Infeasible
from ._kernels._most_violating import RESCALINGS
from ._kernels._tree_batches import BAD_SCORE, NO_TREE, as_arcs, best_heads
from ._kernels._tree_oracle import is_tree
from ._label_sets import LabelSets, SeveralClasses
from ._packing import Packing
from ._public_wrapper import as_numpy, as_tensor, check_hinge, check_k, checked_mask
from ._rules import (
    NoOutput,
    ValidOutputs,
    bind_enforceable,
    check_logic,
    no_output,
    out_of_time,
    refuse_unenforceable,
)
from ._search import OutOfTime
from ._settled_numbers import SettledNumbers
from ._spans import Span, confidences, find_spans
from ._structure import TIME_LIMIT, Evidence, Structure
from ._tags import Tags
from ._valid_label_sets import ValidLabelSets
from ._valid_numbers import ValidNumbers
from ._valid_tag_sequences import ValidTagSequences
from ._valid_trees import DependencyTrees

__all__ = ["DependencyTrees", "ValidLabelSets", "ValidTagSequences"]

_publish(globals())
