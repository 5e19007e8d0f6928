"""Rules about a model's outputs.

A constraint is any callable that takes :class:`Probabilities` and returns a tensor
with the batch on its first axis. At most 0 means satisfied.
"""

from .._public import publish as _publish
from ._boundaries import candidate_boundaries
from ._columns import Column, _Comparison
from ._hierarchy import Hierarchy
from ._logic import AtLeastOne, AtMost, ExactlyOne, Iff, Implies, MutuallyExclusive
from ._operands import AllOf, AnyOf, Not
from ._predicate import Predicate
from ._probabilities import Probabilities
from ._protocol import Constraint, RateConstraint, TrainOnly
from ._rates import (
    DemographicParity,
    EqualizedOdds,
    EqualOpportunity,
    MaxRate,
    MinPrecision,
    MinRecall,
)
from ._span_rules import AtMostOnce, Requires, SpanBoundaries, ValidTransitions
from ._text import parse_rules, read_rules
from ._tree_rules import Leaf, UniqueDependent

__all__ = [
    "AllOf",
    "AnyOf",
    "AtLeastOne",
    "AtMost",
    "AtMostOnce",
    "Column",
    "Constraint",
    "DemographicParity",
    "EqualOpportunity",
    "EqualizedOdds",
    "ExactlyOne",
    "Hierarchy",
    "Iff",
    "Implies",
    "Leaf",
    "MaxRate",
    "MinPrecision",
    "MinRecall",
    "MutuallyExclusive",
    "Not",
    "Predicate",
    "Probabilities",
    "RateConstraint",
    "Requires",
    "SpanBoundaries",
    "TrainOnly",
    "UniqueDependent",
    "ValidTransitions",
    "candidate_boundaries",
    "parse_rules",
    "read_rules",
]

_publish(globals(), pickled=[_Comparison])
