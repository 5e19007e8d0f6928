"""Violations of constraints, and scores for taxonomies, trees and spans."""

from .._utils import publish as _publish
from ._any_model import innermost, stated
from ._attachment import (
    AttachmentScores,
    attachment_scores,
    las_score,
    las_scorer,
    uas_score,
    uas_scorer,
)
from ._audit import violation_report, violation_report_from_predictions
from ._explanation import explain_predictions
from ._heuristics import HeuristicSummary
from ._hierarchical import (
    HierarchicalScores,
    hierarchical_f1_score,
    hierarchical_scores,
)
from ._predictions import Chunk, Predictions, Unruled, chunks_of
from ._rates import GroupRate
from ._report import ConstraintSummary, ViolationReport
from ._scorer import ViolationScorer, make_violation_scorer
from ._spans import (
    span_counts,
    span_f1_score,
    span_f1_scorer,
    span_report,
    word_accuracy,
)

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
