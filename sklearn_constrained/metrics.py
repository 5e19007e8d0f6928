"""Violations of constraints, and scores for taxonomies, trees and spans."""

from sklearn_constrained._audit.audit import (
    violation_report,
    violation_report_from_predictions,
)
from sklearn_constrained._audit.explanation import explain_predictions
from sklearn_constrained._audit.report import ConstraintSummary, ViolationReport
from sklearn_constrained._audit.scorer import ViolationScorer, make_violation_scorer
from sklearn_constrained._features.heuristics.bound import HeuristicSummary
from sklearn_constrained._features.rates.audit import GroupRate
from sklearn_constrained._features.taxonomy.scores import (
    HierarchicalScores,
    hierarchical_f1_score,
    hierarchical_scores,
)
from sklearn_constrained._tasks.parser.scores import (
    AttachmentScores,
    attachment_scores,
    las_score,
    las_scorer,
    uas_score,
    uas_scorer,
)
from sklearn_constrained._tasks.tagger.scores import (
    span_f1_score,
    span_f1_scorer,
    span_report,
)
from sklearn_constrained._utils.public import publish as _publish

__all__ = [
    "AttachmentScores",
    "ConstraintSummary",
    "GroupRate",
    "HeuristicSummary",
    "HierarchicalScores",
    "ViolationReport",
    "ViolationScorer",
    "attachment_scores",
    "explain_predictions",
    "hierarchical_f1_score",
    "hierarchical_scores",
    "las_score",
    "las_scorer",
    "make_violation_scorer",
    "span_f1_score",
    "span_f1_scorer",
    "span_report",
    "uas_score",
    "uas_scorer",
    "violation_report",
    "violation_report_from_predictions",
]

_publish(globals())
