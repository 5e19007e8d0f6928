"""Rules about a model's outputs.

A constraint is any callable that takes :class:`Probabilities` and returns a tensor
with the batch on its first axis. At most 0 means satisfied.
"""

from sklearn_constrained._core.rules.probabilities import Probabilities
from sklearn_constrained._core.rules.protocol import Constraint, TrainOnly
from sklearn_constrained._core.rules.rules import (
    NamedRule,
)
from sklearn_constrained._features.across_rows.rules import Per
from sklearn_constrained._features.heuristics.class_shares import (
    ClassShares,
)
from sklearn_constrained._features.heuristics.rules import (
    Usually,
)
from sklearn_constrained._features.monotone.rules import (
    Decreasing,
    Increasing,
)
from sklearn_constrained._features.rates.rules import (
    DemographicParity,
    EqualizedOdds,
    EqualOpportunity,
    MaxRate,
    MinPrecision,
    MinRecall,
    RateConstraint,
)
from sklearn_constrained._features.taxonomy.hierarchy import Hierarchy
from sklearn_constrained._logic.conditions.arithmetic import _LinearRule
from sklearn_constrained._logic.conditions.column import Column, _Comparison
from sklearn_constrained._logic.operands import AllOf, AnyOf, Not
from sklearn_constrained._logic.predicate import Predicate
from sklearn_constrained._logic.rules import (
    AtLeastOne,
    AtMost,
    ExactlyOne,
    Iff,
    Implies,
    MutuallyExclusive,
)
from sklearn_constrained._logic.text.reading import parse_rules, read_rules
from sklearn_constrained._tasks.parser.rules import (
    Leaf,
    UniqueDependent,
)
from sklearn_constrained._tasks.tagger.rules.boundaries import candidate_boundaries
from sklearn_constrained._tasks.tagger.rules.gazetteer import Gazetteer
from sklearn_constrained._tasks.tagger.rules.name_list import NameList
from sklearn_constrained._tasks.tagger.rules.span_rules import (
    AtMostOnce,
    Requires,
    SpanBoundaries,
    ValidTransitions,
)
from sklearn_constrained._utils.public import publish as _publish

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
