"""Rules about a model's outputs.

A constraint is any callable that takes :class:`Probabilities` and returns a tensor
with the batch on its first axis. At most 0 means satisfied.
"""

from .._utils import publish as _publish
from ._arithmetic import Calculated, _LinearRule
from ._columns import Column, _Comparison
from ._conditions import Condition
from ._inequalities import BoundLogic, Inequality, LogicRule, Statement
from ._labels import LabelIndex
from ._linear import LinearFormula
from ._listing import (
    NamedRule,
    has_rule,
    is_comparison,
    is_enforceable,
    list_rules,
    monotone_names,
    name_of,
    own_functions,
    rules_of_kind,
    rules_of_the_fit,
    unwrap,
)
from ._masks import Probabilities
from ._monotone import BoundMonotone, Decreasing, Increasing, MonotoneRule
from ._operands import AllOf, AnyOf, Gate, Node, Not
from ._per import BoundPer, Per
from ._probabilities import TINY, BaseProbabilities, safe_log
from ._protocol import (
    MAX_NESTING,
    BoundRule,
    BuiltInRule,
    Constraint,
    Constraints,
    Formula,
    Parameters,
    RateConstraint,
    Scope,
    TrainOnly,
)
from ._rule_set import TOLERANCE, RuleSet
from ._tally import Tally, check_gold, count_broken
from ._thresholds import Facts
from ._user_rules import UserRule, reads_other_rows
from ._usually import BoundHeuristic, CastVotes, Usually, labels_named
from .logic._hierarchy import Hierarchy
from .logic._logic import (
    AtLeastOne,
    AtMost,
    ExactlyOne,
    Iff,
    Implies,
    MutuallyExclusive,
)
from .logic._predicate import Predicate
from .logic._taxonomy_sources import USUAL_SEPARATORS, as_label, is_empty, split_path
from .logic._text import parse_rules, read_rules
from .rates._group_rates import BoundRate, GroupNumbers, Limit
from .rates._rates import (
    BuiltInRate,
    DemographicParity,
    EqualizedOdds,
    EqualOpportunity,
    MaxRate,
    MinPrecision,
    MinRecall,
    group_columns,
)
from .rates._shares import BoundShares, ClassShares
from .spans._boundaries import candidate_boundaries
from .spans._gazetteer import Gazetteer
from .spans._name_list import NameList
from .spans._span_formulas import (
    Adjacency,
    AllowedTags,
    SpanCount,
    SpanStarts,
    TagOutsideSchemeError,
    TaskTags,
)
from .spans._span_rules import (
    AtMostOnce,
    Requires,
    SequenceRule,
    SpanBoundaries,
    ValidTransitions,
)
from .spans._tag_schemes import (
    CONTINUES,
    OPENS,
    OUTSIDE,
    find_scheme,
    index_of_tags,
    is_sure_of_io,
    mark_spans,
    scheme_named,
    spans_of,
    split_tags,
)
from .trees._tree_rules import (
    BoundTreeRule,
    Leaf,
    RelationFormula,
    TreeRule,
    UniqueDependent,
)

__all__ = [
    "AllOf",
    "AnyOf",
    "AtLeastOne",
    "AtMost",
    "AtMostOnce",
    "ClassShares",
    "Column",
    "Constraint",
    "Decreasing",
    "DemographicParity",
    "EqualOpportunity",
    "EqualizedOdds",
    "ExactlyOne",
    "Gazetteer",
    "Hierarchy",
    "Iff",
    "Implies",
    "Increasing",
    "Leaf",
    "MaxRate",
    "MinPrecision",
    "MinRecall",
    "MutuallyExclusive",
    "Not",
    "Per",
    "Predicate",
    "Probabilities",
    "RateConstraint",
    "Requires",
    "SpanBoundaries",
    "TrainOnly",
    "UniqueDependent",
    "Usually",
    "ValidTransitions",
    "candidate_boundaries",
    "parse_rules",
    "read_rules",
]

_publish(globals(), pickled=[_Comparison, _LinearRule, NamedRule, NameList])
